"""Fits each sub-block's scale, and perhaps its offset, as real numbers.

A trial lays the levels over the values' range, a little wider or narrower, and rounds. With those codes held, the best
scale and offset follow by least squares, and so does their error. The best trial wins.
"""

from numpy import float32, inf

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.pairs import pair_up, rough_line
from gguf_tools.kernels.tiles import (
    DMIN,
    LANES,
    NEGLIGIBLE,
    D,
    everywhere,
    fill_tile,
    level_of,
    load,
    store_half,
    store_line,
)
from gguf_tools.kernels.vectors import Vector, greater, lesser, magnitude, nearest, where

DAMPING = 1e-5  # keeps a sub-block whose codes are nearly all the same from a wild fit


@inlined
def sums(
    values: Array, roots: Array, inverse: Vector, lowest: float32, highest: float32, uneven: Array
) -> tuple[Vector, Vector, Vector]:
    """Weighted sums of q², q × r and r², for levels q that miss by r steps. Sums of misses cancel little."""
    qq = qr = rr = everywhere(0)
    for run in range(0, values.size, LANES):
        steps, root = load(values, run) * inverse, load(roots, run)
        level = level_of(steps, lowest, highest, uneven)
        q, r = level * root, (steps - level) * root
        qq, qr, rr = qq + q * q, qr + q * r, rr + r * r
    return qq, qr, rr


@inlined
def fitted_scale(
    values: Array,
    roots: Array,
    low: Vector,
    high: Vector,
    lowest: float32,
    highest: float32,
    uneven: Array,
    reaches: Array,
) -> tuple[Vector, Vector]:
    """A trial puts the extreme value at one of `reaches`. Also returns what each squared error in the scale adds."""
    peak = where(magnitude(low) < magnitude(high), high, low)
    best, cost, least = peak / lowest, everywhere(0), everywhere(inf)
    per_peak = where(magnitude(peak) < NEGLIGIBLE, 0, 1 / peak)
    for reach in reaches:
        qq, qr, rr = sums(values, roots, reach * per_peak, lowest, highest, uneven)
        growth, step = qr / greater(qq, NEGLIGIBLE), float32(1) / reach
        error = (rr - growth * qr) * (step * step)
        best, cost = where(error < least, peak * step * (1 + growth), best), where(error < least, qq, cost)
        least = lesser(error, least)
    return best, cost


@kernel
def symmetric(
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
) -> None:
    """For blocks with one fp16 scale."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        scale, _ = fitted_scale(values, roots, low, high, lowest, highest, uneven, reaches)
        store_line(lines, first, store_half(heads, D, first, scale), everywhere(0))


@kernel
def affine(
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
) -> None:
    """For blocks with an fp16 scale and offset. A last trial starts from the best fit, and is exact."""
    for first in range(0, len(sub_blocks), LANES):
        low, high = fill_tile(sub_blocks, first, importance, favour, values, roots)
        middle, unit = pair_up(values, roots, low, high, pairs)
        scale, offset, _ = rough_line(pairs, everywhere(inf), top, trims)
        scale, offset = scale * unit, middle + offset * unit
        inverse = 1 / scale
        mass = q = qq = r = qr = everywhere(0)  # for codes q that miss by r steps
        for run in range(0, values.size, LANES):
            steps, weight = (load(values, run) - offset) * inverse, load(roots, run) * load(roots, run)
            code = nearest(lesser(greater(steps, 0), top))
            weighted, miss = weight * code, steps - code
            mass, q, qq = mass + weight, q + weighted, qq + weighted * code
            r, qr = r + weight * miss, qr + weighted * miss
        growth = (qr - q / mass * r) / (qq * (1 + DAMPING) - q / mass * q + NEGLIGIBLE)
        offset = store_half(heads, DMIN, first, offset + scale * (r - q * growth) / mass)
        store_line(lines, first, store_half(heads, D, first, scale + scale * growth), offset)
