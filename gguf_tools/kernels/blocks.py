"""Lays codes and scales out in ggml's blocks, as `encoders.layouts` describes them."""

from numpy import uint64

from gguf_tools.kernels.jit import Array, kernel
from gguf_tools.kernels.vectors import loader, store, view

EACH_BYTE = 0x0101010101010101


load, load_word = loader(4), loader(8)


@kernel
def weave(words: Array, shift: int, bits: int, stride: int, start: int, out: Array) -> None:
    """Takes `bits` from each code, and fills bytes with those of codes `stride` words apart, from the low bits up.

    `words` is each block's codes, a byte each, in words of any size. The bytes go into each block from `start` on.
    """
    mask, parts = ((1 << bits) - 1) * EACH_BYTE, 8 // bits
    width, size = words.shape[1], words.itemsize
    for first in range(0, width, parts * stride):
        for k in range(0, stride, 4):
            place = start + size * (first // parts + k)
            for block in range(len(out)):
                source = block * width + first + k
                woven = (load(words, source) >> shift) & mask
                for part in range(1, parts):
                    woven |= ((load(words, source + part * stride) >> shift) & mask) << (bits * part)
                store(out, block * out.shape[1] + place, woven)


@kernel
def gather_fifth_bits(words: Array, start: int, out: Array) -> None:
    """For Q5_0 and Q5_1, in which they follow each other."""
    for block in range(words.shape[0]):
        for k in range(4):
            fifths = (words[block, k] >> uint64(4)) & uint64(EACH_BYTE)
            out[block, start + k] = (fifths * uint64(0x0102040810204080)) >> uint64(56)


@kernel
def write_fields(heads: Array, fields: Array, out: Array) -> None:
    """Moves bits from a word of `heads` into a word of each block, for each row of `fields`."""
    for field in range(len(fields)):
        source, stride = fields[field, 0] * heads.shape[1] + fields[field, 1], fields[field, 2]
        shift, mask, place, rise = fields[field, 3], fields[field, 4], fields[field, 5], fields[field, 6]
        for block in range(len(out)):
            bits = (view(load_word(heads, source + block * stride), uint64) >> shift) & mask
            target = block * out.shape[1] + place
            store(out, target, (view(load_word(out, target), uint64) & ~(mask << rise)) | (bits << rise))
