"""Rounds to NVFP4 and MXFP4, trying several scales on each sub-block. NVFP4's global scale is already divided out.

E2M1's steps are widest at the top, from 4 to 6, so the scale that puts the largest value at 6 is often not the best.
"""

from numpy import float32, inf, int32, uint8, uint16

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import LANES, NEGLIGIBLE, everywhere, fill_tile, load, small_float
from gguf_tools.kernels.vectors import Vector, convert, greater, lesser, magnitude, store, total, view, where

LARGEST_CODE = 6


@inlined
def _e2m1(size: Vector) -> tuple[Vector, Vector]:
    return small_float(lesser(size, LARGEST_CODE), 1.0, 1)


@kernel
def choose(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    weights: Array,
    lines: Array,
    heads: Array,
    smallest_normal: float32,
    fraction_bits: int,
    largest: float32,
    reach: float32,
    trials: int,
) -> None:
    """Among scales that are floats of this kind. The first puts the largest value near `reach`, and so clips it."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, weights)
        scale, bits = small_float(greater(magnitude(low), magnitude(high)) / reach, smallest_normal, fraction_bits)
        best, least = everywhere(0), everywhere(inf)
        for _trial in range(trials):
            scale = lesser(scale, largest)
            inverse, error = where(scale < NEGLIGIBLE, 0, 1 / scale), everywhere(0)
            for i in range(len(values)):
                size = magnitude(load(values, LANES * i))
                level, _code = _e2m1(size * inverse)
                miss = size - level * scale
                error += miss * miss * load(weights, LANES * i)
            best, least = where(error < least, scale, best), lesser(error, least)
            octave = view(view(scale, int32) & 0x7F800000, float32)
            scale += greater(octave, smallest_normal) / (1 << fraction_bits)  # the next one
        store(lines, first, best)
        best, bits = small_float(best, smallest_normal, fraction_bits)
        store(heads, first, convert(bits, uint16))


@kernel
def round_codes(sub_blocks: Array, lines: Array, codes: Array) -> tuple[float, float]:
    """Returns the sum of squared errors, and of squared values."""
    error = energy = everywhere(0)
    size = sub_blocks.shape[1]
    for block in range(len(sub_blocks)):
        scale = lines[0, block]
        inverse = float32(1) / scale if scale > NEGLIGIBLE else float32(0)
        for run in range(block * size, (block + 1) * size, LANES):
            value = load(sub_blocks, run)
            level, code = _e2m1(magnitude(value) * inverse)
            store(codes, run, convert(where(value < 0, code | 8, code), uint8))
            miss = magnitude(value) - level * scale
            error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)
