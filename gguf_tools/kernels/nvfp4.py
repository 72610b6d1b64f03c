"""NVFP4 as producers store it: E2M1 codes, low nibble first, and one E4M3 scale for every 16."""

from typing import Any

from numpy import float32, int32, uint64

from gguf_tools.kernels.fp8 import e4m3_value
from gguf_tools.kernels.jit import Array, inlined, kernel, store_word
from gguf_tools.kernels.vectors import Vector, convert, greater, interleave, loader, store, view, where

load_pairs, load_block = loader(8), loader(4)


@inlined
def twice_e2m1_sizes(codes: Vector) -> Vector:
    """Of the low nibbles."""
    sizes = codes & 7
    return where(sizes > 6, 12, sizes + greater(sizes, 4) - 4)


@inlined
def e2m1_values(pairs: Vector) -> Vector:
    codes = interleave(pairs, pairs >> 4)
    sizes = convert(convert(twice_e2m1_sizes(codes), int32), float32) * 0.5
    return view(view(sizes, int32) | (convert(codes & 8, int32) << 28), float32)


@inlined
def spread(nibbles: Any) -> Any:
    """Moves eight nibbles into the low halves of eight bytes."""
    nibbles = (nibbles | (nibbles << uint64(16))) & uint64(0x0000FFFF0000FFFF)
    nibbles = (nibbles | (nibbles << uint64(8))) & uint64(0x00FF00FF00FF00FF)
    return (nibbles | (nibbles << uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)


@kernel
def repack(words: Array, scale_words: Array, out: Array) -> None:
    """To ggml's blocks, from 64-bit words of 16 codes and 32-bit words of 4 scales."""
    for block in range(scale_words.size):
        codes = load_block(words, 4 * block)
        store_word(out, 36 * block, scale_words[block])  # the codes overwrite its upper half
        # ggml pairs code j with code j + 8.
        store(out, 36 * block + 4, spread(codes & 0xFFFFFFFF) | (spread(codes >> 32) << 4))


@inlined
def _gather(spread: Any) -> Any:
    """Undoes `spread`."""
    spread &= uint64(0x0F0F0F0F0F0F0F0F)
    spread = (spread | (spread >> uint64(4))) & uint64(0x00FF00FF00FF00FF)
    spread = (spread | (spread >> uint64(8))) & uint64(0x0000FFFF0000FFFF)
    return (spread | (spread >> uint64(16))) & uint64(0xFFFFFFFF)


@kernel
def unrepack(blocks: Array, words: Array, scale_words: Array) -> None:
    """Undoes `repack`, from blocks of nine 32-bit words."""
    for block in range(scale_words.size):
        scale_words[block] = blocks[block, 0]
        for k in range(4):
            paired = uint64(blocks[block, 1 + 2 * k]) | (uint64(blocks[block, 2 + 2 * k]) << uint64(32))
            words[block, k] = _gather(paired) | (_gather(paired >> uint64(4)) << uint64(32))


@kernel
def decode(codes: Array, scales: Array, scale: float32, out: Array) -> None:
    for block in range(scales.size):
        pairs = load_pairs(codes, 8 * block)
        store(out, 16 * block, e2m1_values(pairs) * (e4m3_value(scales[block]) * scale))
