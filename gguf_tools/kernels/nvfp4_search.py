"""Rounds to NVFP4, trying several E4M3 scales on each sub-block. The values are already divided by the global scale.

E2M1's steps are widest at the top, from 4 to 6, so the scale that puts the largest value at 6 is often not the best.
"""

from typing import Any

from numpy import float32, inf, int32

from gguf_tools.kernels.jit import Array, bits_of, inlined, kernel
from gguf_tools.kernels.tiles import (
    LANES,
    NEGLIGIBLE,
    everywhere,
    extreme,
    inverse_of,
    load,
    magnitude,
    runs_of,
    store_bytes,
)
from gguf_tools.kernels.vectors import (
    Vector,
    greater,
    lesser,
    store,
    total,
    view,
    where,
)

LARGEST_CODE = 6
SMALLEST_NORMAL_SCALE = 2.0**-6
FIRST_REACH = 7  # the first trial puts the largest value here, and so clips it
TRIALS = 9  # eight scales are an octave


@inlined
def _octave(size: Vector) -> Vector:
    """The largest power of two that is not above it."""
    return view(view(size, int32) & 0x7F800000, float32)


@inlined
def _rounded(size: Vector, smallest_normal: float, fraction_bits: int) -> Vector:
    """To a small float. Adding a far larger number pushes out, and so rounds away, the bits that it lacks."""
    large = greater(_octave(size), smallest_normal) * (1 << (23 - fraction_bits))
    return size + large - large


@inlined
def _e2m1(size: Vector) -> Vector:
    return _rounded(lesser(size, LARGEST_CODE), 1, 1)


@inlined
def _bits(size: Vector) -> Vector:
    """The code of an E2M1 magnitude."""
    return lesser(lesser(size + size, size + 2), size * 0.5 + 4)


@inlined
def _e4m3_bits(scale: float32) -> Any:
    """Of a number that E4M3 holds."""
    return int32(scale * 512) if scale < SMALLEST_NORMAL_SCALE else int32((bits_of(scale) >> 20) - ((127 - 7) << 3))


@kernel
def choose(values: Array, weights: Array, largest_scale: float32, scales: Array) -> None:
    for tile in range(values.shape[0]):
        scale = _rounded(magnitude(extreme(values, tile)) / FIRST_REACH, SMALLEST_NORMAL_SCALE, 3)
        best, least = everywhere(0), everywhere(inf)
        for _ in range(TRIALS):
            scale = lesser(scale, largest_scale)
            inverse, error = inverse_of(scale), everywhere(0)
            for run in runs_of(values, tile):
                size = magnitude(load(values, run))
                miss = size - _e2m1(size * inverse) * scale
                error += miss * miss * load(weights, run)
            best, least = where(error < least, scale, best), lesser(error, least)
            scale += greater(_octave(scale), SMALLEST_NORMAL_SCALE) / 8  # the next E4M3
        store(scales, LANES * tile, best)


@kernel
def round_codes(values: Array, scales: Array, codes: Array, out: Array) -> tuple[float, float]:
    """Also writes the scales into the blocks. Returns the sum of squared errors, and of squared values."""
    error = energy = everywhere(0)
    for block in range(values.shape[0]):
        value, scale = load(values, LANES * block), scales[block]
        size = _e2m1(magnitude(value) * (float32(1) / scale if scale > NEGLIGIBLE else float32(0)))
        store_bytes(codes, LANES * block, where(value < 0, _bits(size) + 8, _bits(size)))
        out[block >> 2, block & 3] = _e4m3_bits(scale)
        miss = magnitude(value) - size * scale
        error, energy = error + miss * miss, energy + value * value
    return total(error), total(energy)
