"""Lays codes and scales out in ggml's blocks, as `encoders.layouts` describes them."""

from numpy import uint64

from gguf_tools.kernels.jit import Array, kernel, store_word

EACH_BYTE = 0x0101010101010101


@kernel
def weave(words: Array, shift: int, bits: int, run: int, start: int, out: Array) -> None:
    """Takes `bits` from each code, and fills bytes with those of codes that lie `run` apart, from the low bits up.

    `words` is [blocks, codes / 8], a byte a code. The bytes go into each block of `out` from `start` on.
    """
    mask, parts, stride = uint64(((1 << bits) - 1) * EACH_BYTE), 8 // bits, run // 8
    for first in range(0, words.shape[1], parts * stride):
        for k in range(stride):
            place = start + 8 * (first // parts + k)
            for block in range(words.shape[0]):
                word = uint64(0)
                for part in range(parts):
                    word |= ((words[block, first + part * stride + k] >> uint64(shift)) & mask) << uint64(bits * part)
                store_word(out, block * out.shape[1] + place, word)


@kernel
def gather_fifth_bits(words: Array, start: int, out: Array) -> None:
    """For Q5_0 and Q5_1, in which they follow each other."""
    for block in range(words.shape[0]):
        for k in range(4):
            fifths = (words[block, k] >> uint64(4)) & uint64(EACH_BYTE)
            out[block, start + k] = (fifths * uint64(0x0102040810204080)) >> uint64(56)


@kernel
def write_fields(heads: Array, count: int, fields: Array, out: Array) -> None:
    """For blocks of `count` sub-blocks. A byte's fields come from its low bits up."""
    for field in range(len(fields)):
        plane, index, shift = uint64(fields[field, 0]), uint64(fields[field, 1]), fields[field, 2] & 15
        mask, byte, rise = (1 << fields[field, 3]) - 1, uint64(fields[field, 4] >> 3), fields[field, 4] & 7
        for block in range(len(out)):
            bits = (heads[plane, uint64(block * count) + index] >> shift) & mask
            out[block, byte] = out[block, byte] | (bits << rise) if rise else bits
