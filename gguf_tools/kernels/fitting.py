"""Fits each sub-block's scale, and perhaps its offset, as real numbers.

A trial lays the levels over the values' range, a little wider or narrower, and rounds. With those codes held, the best
scale and offset follow by least squares, and so does their error. The best trial wins.
"""

from numpy import float32, inf, int16, int32

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import LANES, NEGLIGIBLE, everywhere, fill_tile, level_of, load, store_half
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    greater,
    high_product,
    lesser,
    magnitude,
    nearest,
    paired_products,
    store,
    view,
    where,
)

WHOLE = 2047  # the largest value and weight as whole numbers: 32 products of both and a code of -16 fit an int32
SHIFTER = 1.5 * 2**23  # added to a number, it leaves the nearest whole one in the low bits
DAMPING = 1e-5  # keeps a sub-block whose codes are nearly all the same from a wild fit


@kernel
def symmetric(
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
    reaches: Array,
) -> None:
    """For blocks with one fp16 scale. A trial puts the extreme value at one of `reaches`."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, weights)
        peak = where(magnitude(low) < magnitude(high), high, low)
        best, least = peak / lowest, everywhere(inf)
        for reach in reaches:
            scale, inverse = peak / reach, where(magnitude(peak) < NEGLIGIBLE, 0, reach / peak)
            qq = qr = rr = everywhere(0)  # for levels q that miss by r steps: sums of misses cancel little
            for i in range(len(values)):
                steps, weight = load(values, LANES * i) * inverse, load(weights, LANES * i)
                level = level_of(steps, lowest, highest, uneven)
                miss = steps - level
                qq, qr, rr = qq + weight * level * level, qr + weight * miss * level, rr + weight * miss * miss
            growth = qr / greater(qq, NEGLIGIBLE)
            error = (rr - growth * qr) * scale * scale
            best, least = where(error < least, scale + scale * growth, best), lesser(error, least)
        store(lines, first, store_half(heads, first, best))
        store(lines, lines.shape[1] + first, everywhere(0))


@inlined
def _pair_up(numbers: Array, origin: Vector, factor: Vector, pairs: Array, start: int) -> None:
    """Rounds a tile to int16, two values to a lane."""
    for i in range(len(numbers) // 2):
        even = view((load(numbers, 2 * LANES * i) - origin) * factor + SHIFTER, int32)
        odd = view((load(numbers, 2 * LANES * i + LANES) - origin) * factor + SHIFTER, int32)
        store(pairs, start + LANES * i, (even & 0xFFFF) | (odd << 16))


@inlined
def rough_line(
    values: Array, weights: Array, pairs: Array, low: Vector, high: Vector, ceiling: float32, top: int, trims: Array
) -> tuple[Vector, Vector]:
    """The scale and the offset of the best trial, for codes up to `top`. No offset is above `ceiling`.

    A trial trims the range at each end by a row of `trims`, in steps. Trials are most of the work, so they are made in
    int16, of which a vector holds twice as many. There, both values and codes count from the middle.
    """
    count, half = len(values) // 2, (top + 1) // 2
    middle, unit = (low + high) * 0.5, greater(high - low, NEGLIGIBLE) * (0.5 / WHOLE)
    heaviest = everywhere(NEGLIGIBLE)
    for i in range(len(weights)):
        heaviest = greater(load(weights, LANES * i), heaviest)
    _pair_up(values, middle, 1 / unit, pairs, 0)
    _pair_up(weights, everywhere(0), WHOLE / heaviest, pairs, LANES * count)
    zero = convert(everywhere(0), int32)
    one, w, wx = view(zero, int16) + 1, zero, zero
    for i in range(count):
        weight = greater(view(load(pairs, LANES * (count + i)), int16), 1)
        store(pairs, LANES * (count + i), weight)
        w, wx = w + paired_products(weight, one), wx + paired_products(weight, view(load(pairs, LANES * i), int16))
    mass = convert(w, float32)
    share = 1 / mass
    mean, room = convert(wx, float32) * share, (ceiling - middle) / unit

    best_scale, best_offset, most = everywhere(2 * WHOLE / top), everywhere(-WHOLE), everywhere(0)
    for trial in range(len(trims)):
        inverse = int16(top / (top - trims[trial, 0] - trims[trial, 1]) * top * (2**15 / WHOLE) + 0.5)
        shift = int16((trims[trial, 1] - trims[trial, 0]) * (WHOLE / top))
        wq = wqq = wqx = zero
        for i in range(count):
            value, weight = view(load(pairs, LANES * i), int16), view(load(pairs, LANES * (count + i)), int16)
            code = lesser(greater(high_product(value + shift, inverse), -half), half - 1)
            weighted = weight * code
            wq, wqq = wq + paired_products(weight, code), wqq + paired_products(weighted, code)
            wqx += paired_products(weighted, value)
        q = convert(wq, float32)
        spread, covariance = convert(wqq, float32) - q * q * share, convert(wqx, float32) - q * mean
        scale, centre = covariance / greater(spread, 0.5), q * share + half
        offset = mean - scale * centre
        excess = greater(offset - room, 0)  # the line turns to come down by this
        turn = excess * mass / (spread + centre * centre * mass + 0.5)
        gain = scale * covariance - turn * excess * spread
        is_best = gain > greater(most, 1)
        best_scale = where(is_best, scale + turn * centre, best_scale)
        best_offset, most = where(is_best, offset - excess, best_offset), greater(gain, most)
    return best_scale * unit, middle + best_offset * unit


@inlined
def refined_line(
    values: Array, weights: Array, scale: Vector, offset: Vector, ceiling: float32, top: int
) -> tuple[Vector, Vector, Vector]:
    """One more trial, from a fit and with the exact weights. Also returns the mean code."""
    inverse = 1 / greater(scale, NEGLIGIBLE)
    mass = q = qq = r = qr = everywhere(0)  # for codes q that miss by r steps
    for i in range(len(values)):
        steps, weight = (load(values, LANES * i) - offset) * inverse, load(weights, LANES * i)
        code = nearest(lesser(greater(steps, 0), top))
        weighted, miss = weight * code, steps - code
        mass, q, qq, r, qr = mass + weight, q + weighted, qq + weighted * code, r + weight * miss, qr + weighted * miss
    mean = q / mass
    growth = (qr - mean * r) / (qq * (1 + DAMPING) - mean * q + NEGLIGIBLE)
    shift = lesser(r / mass - mean * growth, (ceiling - offset) * inverse)
    growth = (qr - shift * q) / greater(qq, NEGLIGIBLE)  # changes only if the ceiling held the shift back
    return scale + scale * growth, offset + scale * shift, mean


@kernel
def affine(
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
) -> None:
    """For blocks with an fp16 scale and offset."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, weights)
        scale, offset = rough_line(values, weights, pairs, low, high, float32(inf), top, trims)
        scale, offset, _ = refined_line(values, weights, scale, offset, float32(inf), top)
        second = lines.shape[1] + first
        store(lines, first, store_half(heads, first, scale))
        store(lines, second, store_half(heads, second, offset))
