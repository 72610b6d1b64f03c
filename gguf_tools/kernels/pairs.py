"""Trials in int16, of which a vector holds twice as many. They only choose, so their rounding costs next to nothing.

`pairs` is a tile with two values to a lane: first the values, from the middle of their range, then their roots, and
then their weights.
"""

from numpy import float32, int16, int32

from gguf_tools.kernels.jit import Array, inlined
from gguf_tools.kernels.lanes import high_product, paired_products
from gguf_tools.kernels.tiles import LANES, NEGLIGIBLE, SHIFTER, everywhere, load
from gguf_tools.kernels.vectors import Vector, convert, greater, nearest, store, view, where

WHOLE = 2047  # the largest value and weight: 32 products of both and a code of -16 fit an int32
WHOLE_ROOT = 11580  # the upper half of its square is 1 less
STEP = 1 << 16  # so that what overflows an int16 is the whole steps, and what is left is the miss


@inlined
def _paired(one: Vector, two: Vector) -> Vector:
    return view((view(one + SHIFTER, int32) & 0xFFFF) | (view(two + SHIFTER, int32) << 16), int16)


@inlined
def pair_up(values: Array, roots: Array, low: Vector, high: Vector, pairs: Array) -> tuple[Vector, Vector]:
    """Returns the values that 0 and a difference of 1 stand for."""
    middle, unit = (low + high) * 0.5, greater(high - low, NEGLIGIBLE) * (0.5 / WHOLE)
    factor, count = 1 / unit, values.size // 2
    for run in range(0, count, LANES):
        later = count + run
        store(pairs, run, _paired((load(values, run) - middle) * factor, (load(values, later) - middle) * factor))
        store(pairs, later, _paired(load(roots, run) * WHOLE_ROOT, load(roots, later) * WHOLE_ROOT))
    return middle, unit


@inlined
def rough_error(pairs: Array, middle: Vector, reach: Vector) -> Vector:
    """Of rounding to whole steps, however many, for values that lie within `reach` steps of `middle`."""
    rate, start = reach * (STEP / WHOLE), (middle - nearest(middle)) * STEP
    rates, starts, count = _paired(rate, rate), _paired(start, start), pairs.size // 3
    error = convert(everywhere(0), int32)
    for run in range(0, count, LANES):
        miss = high_product(view(load(pairs, run), int16) * rates + starts, view(load(pairs, count + run), int16))
        error += paired_products(miss, miss)
    return convert(error, float32) * (1 / (WHOLE_ROOT * WHOLE_ROOT))


@inlined
def rough_line(pairs: Array, ceiling: Vector, top: float32, trims: Array) -> tuple[Vector, Vector, Vector]:
    """The scale, the offset and the mean code of the best fit, for codes up to `top`. No offset is above `ceiling`.

    A row of `trims` says by how many steps a trial's lowest and highest values lie beyond the codes. That is under
    half a step, so nothing needs clipping. The loop counts codes from the middle, as it does values.
    """
    count, zero = pairs.size // 3, convert(everywhere(0), int32)
    one, w, wx = view(zero, int16) + 1, zero, zero
    for run in range(0, count, LANES):
        root = view(load(pairs, count + run), int16)
        weight = high_product(root, root) + one
        store(pairs, 2 * count + run, weight)
        w, wx = w + paired_products(weight, one), wx + paired_products(weight, view(load(pairs, run), int16))
    mass = convert(w, float32)
    share = 1 / mass
    mean, half = convert(wx, float32) * share, everywhere(top + 1) * 0.5

    best_scale, best_offset, best_centre, most = everywhere(2 * WHOLE / top), everywhere(-WHOLE), half, everywhere(1)
    for trial in range(len(trims)):
        span = top + trims[trial, 0] + trims[trial, 1]
        rate, shift = everywhere(span), everywhere((trims[trial, 1] - trims[trial, 0]) / span) * WHOLE
        rate *= STEP / 2 / WHOLE
        rates, shifts = _paired(rate, rate), _paired(shift, shift)
        wq = wqq = wqx = zero
        for run in range(0, count, LANES):
            value, weight = view(load(pairs, run), int16), view(load(pairs, 2 * count + run), int16)
            code = high_product(value + shifts, rates)
            weighted = weight * code
            wq, wqq = wq + paired_products(weight, code), wqq + paired_products(weighted, code)
            wqx += paired_products(weighted, value)
        q = convert(wq, float32)
        spread, covariance = convert(wqq, float32) - q * q * share, convert(wqx, float32) - q * mean
        scale, centre = covariance / greater(spread, 0.5), q * share + half
        offset = mean - scale * centre
        excess = greater(offset - ceiling, 0)  # the line turns to come down by this
        turn = excess * mass / (spread + centre * centre * mass + 0.5)
        gain = scale * covariance - turn * excess * spread
        is_best, most = gain > most, greater(gain, most)
        best_scale = where(is_best, scale + turn * centre, best_scale)
        best_offset, best_centre = where(is_best, offset - excess, best_offset), where(is_best, centre, best_centre)
    return best_scale, best_offset, best_centre
