"""Gives each value its nearest code, a byte each, once a search has filled `lines`.

The kernels return the sum of squared errors, and of squared values. Where a scale is zero, any code will do.
"""

from numpy import float32, int32, uint8

from gguf_tools.kernels.fp4_search import e2m1
from gguf_tools.kernels.jit import Array, kernel
from gguf_tools.kernels.tiles import RUN, SHIFTER
from gguf_tools.kernels.vectors import convert, filler, greater, lesser, loader, magnitude, store, total, view, where

load, everywhere = loader(RUN), filler(RUN)


@kernel
def even(sub_blocks: Array, lines: Array, codes: Array, lowest: float32, highest: float32) -> tuple[float, float]:
    """For the whole numbers in this range, counted from the lowest."""
    error = energy = everywhere(0)
    shifter = everywhere(SHIFTER) - lowest
    for run in range(sub_blocks.size // RUN):
        value, block = load(sub_blocks, RUN * run), run >> (sub_blocks.shape[1] // (2 * RUN))
        rest = value - lines[2, block]
        code = lesser(greater(rest * lines[1, block], lowest), highest) + shifter
        store(codes, RUN * run, convert(view(code, int32), uint8))
        miss = rest - (code - shifter) * lines[0, block]
        error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)


@kernel
def uneven(sub_blocks: Array, lines: Array, codes: Array, lowest: float32, borders: Array) -> tuple[float, float]:
    """For sub-blocks of 32. A row has a border, and the level above it."""
    error = energy = everywhere(0)
    for run in range(sub_blocks.size // RUN):
        value, code, level = load(sub_blocks, RUN * run), everywhere(0), everywhere(lowest)
        steps = value * lines[1, run >> 1]
        for k in range(len(borders)):
            is_above = steps > borders[k, 0]
            code, level = where(is_above, code + 1, code), where(is_above, borders[k, 1], level)
        store(codes, RUN * run, convert(convert(code, int32), uint8))
        miss = value - level * lines[0, run >> 1]
        error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)


@kernel
def fp4(sub_blocks: Array, lines: Array, codes: Array) -> tuple[float, float]:
    error = energy = everywhere(0)
    for run in range(sub_blocks.size // RUN):
        value, block = load(sub_blocks, RUN * run), run >> (sub_blocks.shape[1] // (2 * RUN))
        level, code = e2m1(magnitude(value) * (lines[1, block] if lines[0, block] > 0 else float32(0)))
        store(codes, RUN * run, convert(where(value < 0, code | 8, code), uint8))
        miss = magnitude(value) - level * lines[0, block]
        error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)
