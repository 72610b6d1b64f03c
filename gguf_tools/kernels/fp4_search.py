"""Rounds to NVFP4 and MXFP4, trying several scales on each sub-block. NVFP4's global scale is already divided out.

E2M1's steps are widest at the top, from 4 to 6, so the scale that puts the largest value at 6 is often not the best.
"""

from numpy import float32, inf, int32

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import (
    LANES,
    MULTIPLE,
    NEGLIGIBLE,
    everywhere,
    fill_tile,
    load,
    small_float,
    store_byte,
    store_line,
)
from gguf_tools.kernels.vectors import Vector, convert, greater, lesser, magnitude, view, where

LARGEST_CODE = 6


@inlined
def e2m1(size: Vector) -> tuple[Vector, Vector]:
    """The nearest magnitude, and its code."""
    return small_float(lesser(size, LARGEST_CODE), greater(lesser(size, 1), 1), 1)


@kernel
def choose(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    roots: Array,
    lines: Array,
    heads: Array,
    smallest_normal: float32,
    fraction_bits: int,
    largest: float32,
    reach: float32,
    trials: int,
) -> None:
    """Among scales that are floats of this kind. The first puts the largest value near `reach`, and so clips it."""
    normal = everywhere(smallest_normal)
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        scale, bits = small_float(greater(magnitude(low), magnitude(high)) / reach, normal, fraction_bits)
        best, least = everywhere(0), everywhere(inf)
        for _trial in range(trials):
            scale = lesser(scale, largest)
            inverse, error = where(scale < NEGLIGIBLE, 0, 1 / scale), everywhere(0)
            for run in range(0, values.size, LANES):
                size = magnitude(load(values, run))
                level, _code = e2m1(size * inverse)
                miss = (size - level * scale) * load(roots, run)
                error += miss * miss
            best, least = where(error < least, scale, best), lesser(error, least)
            octave = view(view(scale, int32) & 0x7F800000, float32)
            scale += greater(octave, normal) / (1 << fraction_bits)  # the next one
        store_line(lines, first, best, everywhere(0))
        best, bits = small_float(best, normal, fraction_bits)
        store_byte(heads, MULTIPLE, first, convert(bits, float32))
