"""The sub-scales of the K-quants and IQ4_XS: small whole multiples of a block's fp16 `d`.

Rounding a fitted scale to such a multiple spoils the fit, so multiples are tried on the values themselves.
"""

from numpy import float32, inf

from gguf_tools.kernels.fitting import fitted_scale, sums
from gguf_tools.kernels.jit import Array, inlined, kernel, kernel_as_written
from gguf_tools.kernels.lanes import largest_of_each, total_of_each
from gguf_tools.kernels.pairs import pair_up, rough_error, rough_line
from gguf_tools.kernels.tiles import (
    DMIN,
    LANES,
    MINIMUM,
    MULTIPLE,
    D,
    everywhere,
    fill_tile,
    load,
    store_byte,
    store_half,
    store_line,
)
from gguf_tools.kernels.vectors import Vector, greater, lesser, magnitude, nearest, where

BLOCK = 256
ROUNDING_UP = 0.49 * 2.0**-24  # for a subnormal `d`, whose steps are coarse


@inlined
def _store_unit(heads: Array, plane: int, first: int, units: Vector, values: Array) -> Vector:
    """Gives each block the largest of its sub-blocks' units, as an fp16."""
    return store_half(heads, plane, first, largest_of_each(units, BLOCK // len(values)) + ROUNDING_UP)


@kernel_as_written
def with_minimum(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    roots: Array,
    lines: Array,
    heads: Array,
    pairs: Array,
    top: float32,
    trims: Array,
    most: float32,
    nudges: Array,
    is_weighted: bool,
) -> None:
    """For Q2_K, Q4_K and Q5_K, with multiples up to `most`. A trial adds a row of `nudges` to the fitted ones."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        middle, unit = pair_up(values, roots, lesser(low, 0), high, pairs)
        fitted, offset, mean_code = rough_line(pairs, (0 - middle) / unit, top, trims)
        fitted, offset = fitted * unit, middle + offset * unit
        d = _store_unit(heads, D, first, fitted / most, values)
        dmin = _store_unit(heads, DMIN, first, magnitude(offset) / most, values)
        best_multiple = best_minimum = everywhere(0)
        least, start, per_dmin = everywhere(inf), fitted / d, 1 / dmin
        for trial in range(len(nudges)):
            multiple = nearest(lesser(greater(start + nudges[trial, 0], 1), most))
            depth = (multiple * d - fitted) * mean_code - offset  # so that the mean stays where it was fitted
            minimum = nearest(lesser(greater(depth * per_dmin + nudges[trial, 1], 0), most))
            depth, inverse = minimum * dmin, 1 / greater(multiple * d, ROUNDING_UP)
            if is_weighted:  # then it matters which values are clipped
                error = everywhere(0)
                for run in range(0, values.size, LANES):
                    steps = (load(values, run) + depth) * inverse
                    miss = (steps - nearest(lesser(greater(steps, 0), top))) * load(roots, run)
                    error += miss * miss
            else:
                below, above = (
                    greater(-0.5 - (low + depth) * inverse, 0),
                    greater((high + depth) * inverse - 0.5 - top, 0),
                )
                error = rough_error(pairs, (middle + depth) * inverse, (high - middle) * inverse)
                error += below * (below + 2) + above * (above + 2)  # what clipping the two extremes adds
            error *= multiple * multiple
            best_multiple = where(error < least, multiple, best_multiple)
            best_minimum, least = where(error < least, minimum, best_minimum), lesser(error, least)
        store_line(lines, first, best_multiple * d, 0 - best_minimum * dmin)
        store_byte(heads, MULTIPLE, first, best_multiple)
        store_byte(heads, MINIMUM, first, best_minimum)


@kernel_as_written
def q6_k(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    roots: Array,
    lines: Array,
    heads: Array,
    pairs: Array,
    usual: float32,
    trials: int,
) -> None:
    """Tries the smallest multiples that hardly clip, for levels from -32 to 31. A block's largest is near `usual`."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        peak, opposite = greater(0 - low, high), lesser(0 - low, high)
        pair_up(values, roots, 0 - peak, peak, pairs)
        d = _store_unit(heads, D, first, peak * (1 / 32) / usual, values)
        multiple = nearest(greater(greater(peak * (1 / 32.6), opposite * (1 / 31.6)) / d + 0.5, 1))
        best, least, reach = everywhere(0), everywhere(inf), peak / d
        for _ in range(trials):
            multiple = lesser(multiple, 127)
            error = rough_error(pairs, everywhere(0), reach / multiple) * (multiple * multiple)
            best, least, multiple = where(error < least, multiple, best), lesser(error, least), multiple + 1
        best = where(high < peak, best, 0 - best)
        store_line(lines, first, best * d, everywhere(0))
        store_byte(heads, MULTIPLE, first, best)


@kernel
def signed(
    sub_blocks: Array,
    importance: Array,
    favour: float32,
    values: Array,
    roots: Array,
    lines: Array,
    heads: Array,
    lowest: float32,
    highest: float32,
    uneven: Array,
    reaches: Array,
    tops: Array,
    nudges: Array,
) -> None:
    """For Q3_K and IQ4_XS, with multiples from -32 to 31.

    These are coarse, so `d` matters: a trial of it makes a block's largest scale one of `tops`. Sub-blocks then weigh
    against each other, so here the roots are not relative to their sub-block's.
    """
    count = BLOCK // len(values)
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        fitted, cost = fitted_scale(values, roots, low, high, lowest, highest, uneven, reaches)
        above, below = largest_of_each(fitted, count), largest_of_each(0 - fitted, count)
        extreme = where(above > below, above, 0 - below)
        unit, least, ratio = extreme / tops[0], everywhere(inf), fitted / extreme
        for top in tops:
            multiple = nearest(lesser(greater(ratio * top, -32), 31))
            step = total_of_each(cost * multiple * ratio, count) / total_of_each(cost * multiple * multiple, count)
            miss = multiple * step - ratio
            error = total_of_each(cost * miss * miss, count)
            unit, least = where(error < least, extreme * step, unit), lesser(error, least)
        d = store_half(heads, D, first, unit + where(unit < 0, everywhere(-ROUNDING_UP), ROUNDING_UP))
        best, least, start = everywhere(0), everywhere(inf), fitted / d
        for nudge in nudges:
            multiple = nearest(lesser(greater(start + nudge, -32), 31))
            divisor = where(magnitude(multiple) > 0, multiple, 1e-4)
            _, _, error = sums(values, roots, 1 / (divisor * d), lowest, highest, uneven)
            error *= divisor * divisor
            best, least = where(error < least, multiple, best), lesser(error, least)
        store_line(lines, first, best * d, everywhere(0))
        store_byte(heads, MULTIPLE, first, best + 32)
