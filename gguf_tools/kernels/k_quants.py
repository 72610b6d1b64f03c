"""The sub-scales of the K-quants and IQ4_XS: small whole multiples of a block's fp16 `d`.

Rounding a fitted scale to such a multiple spoils the fit, so multiples are tried on the values themselves.
"""

from numpy import float32, inf, int32, uint16

from gguf_tools.kernels.fitting import refined_line, rough_line
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import LANES, NEGLIGIBLE, everywhere, fill_tile, level_of, load, store_half
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    greater,
    largest_of_each,
    lesser,
    magnitude,
    nearest,
    store,
    where,
)

BLOCK = 256
ROUNDING_UP = 0.49 * 2.0**-24  # for a subnormal `d`, whose steps are coarse


@inlined
def _store_unit(heads: Array, place: int, sizes: Vector, count: int, steps: float32) -> Vector:
    """Gives each block, of `count` sub-blocks, the fp16 of which the largest size is so many `steps`."""
    return store_half(heads, place, largest_of_each(sizes, count) / steps + ROUNDING_UP)


@kernel
def with_minimum(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    weights: Array,
    lines: Array,
    heads: Array,
    pairs: Array,
    top: int,
    trims: Array,
    most: float32,
    nudges: Array,
) -> None:
    """For Q2_K, Q4_K and Q5_K, with multiples up to `most`. A trial adds a row of `nudges` to the fitted ones."""
    plane, count = lines.shape[1], BLOCK // len(values)
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, weights)
        fitted, offset = rough_line(values, weights, pairs, lesser(low, 0), high, float32(0), top, trims)
        fitted, offset, mean_code = refined_line(values, weights, fitted, offset, float32(0), top)
        d = _store_unit(heads, first, magnitude(fitted), count, most)
        dmin = _store_unit(heads, plane + first, magnitude(offset), count, most)
        best_multiple = best_minimum = everywhere(0)
        least = everywhere(inf)
        for trial in range(len(nudges)):
            multiple = nearest(lesser(greater(fitted / d + nudges[trial, 0], 0), most))
            scale = multiple * d
            depth = (scale - fitted) * mean_code - offset  # so that the mean stays where it was fitted
            minimum = nearest(lesser(greater(depth / dmin + nudges[trial, 1], 0), most))
            depth, divisor = minimum * dmin, greater(scale, dmin * 1e-6 + NEGLIGIBLE)
            inverse, error = 1 / divisor, everywhere(0)
            for i in range(len(values)):
                steps = (load(values, LANES * i) + depth) * inverse
                miss = steps - nearest(lesser(greater(steps, 0), top))
                error += miss * miss * load(weights, LANES * i)
            error *= divisor * divisor
            best_multiple = where(error < least, multiple, best_multiple)
            best_minimum, least = where(error < least, minimum, best_minimum), lesser(error, least)
        store(lines, first, best_multiple * d)
        store(lines, plane + first, 0 - best_minimum * dmin)
        store(heads, 2 * plane + first, convert(convert(best_multiple, int32), uint16))
        store(heads, 3 * plane + first, convert(convert(best_minimum, int32), uint16))


@kernel
def signed(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    weights: Array,
    lines: Array,
    heads: Array,
    lowest: float32,
    highest: float32,
    uneven: Array,
    most: float32,
    bias: int,
    usual: float32,
    trials: Array,
) -> None:
    """For Q3_K, Q6_K and IQ4_XS, with multiples of either sign up to `most`, which are stored plus `bias`.

    The plain multiple puts the extreme value at the lowest level. A block's largest is `usual`, so that even it has
    larger ones to try. A row of `trials` has a factor for the plain multiple, and a number to add.
    """
    plane, count = lines.shape[1], BLOCK // len(values)
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, weights)
        plain = where(magnitude(low) < magnitude(high), high, low) / lowest
        d = _store_unit(heads, first, magnitude(plain), count, usual)
        start, sign = magnitude(plain) / d, where(plain < 0, everywhere(-1), 1)
        best, least = everywhere(0), everywhere(inf)
        for trial in range(len(trials)):
            multiple = nearest(lesser(greater((start * trials[trial, 0] + trials[trial, 1]) * sign, -1 - most), most))
            scale = multiple * d
            divisor = where(magnitude(scale) > 0, scale, d * 1e-6)
            inverse, error = 1 / divisor, everywhere(0)
            for i in range(len(values)):
                steps = load(values, LANES * i) * inverse
                miss = steps - level_of(steps, lowest, highest, uneven)
                error += miss * miss * load(weights, LANES * i)
            error *= divisor * divisor
            best, least = where(error < least, multiple, best), lesser(error, least)
        store(lines, first, best * d)
        store(lines, plane + first, everywhere(0))
        store(heads, 2 * plane + first, convert(convert(best, int32) + bias, uint16))
