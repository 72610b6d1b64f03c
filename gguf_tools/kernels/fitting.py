"""Fits each sub-block's scale, and perhaps its offset, as real numbers.

A trial lays the codes over the values' range, a little wider or narrower, and rounds. With those codes held, the best
scale and offset follow by least squares, and so does their error. The best trial wins.
"""

from numpy import float32, inf

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import (
    LANES,
    NEGLIGIBLE,
    bounds,
    code_of,
    everywhere,
    extreme,
    inverse_of,
    load,
    runs_of,
)
from gguf_tools.kernels.vectors import Vector, greater, lesser, store, where

DAMPING = 1e-5  # keeps a sub-block whose codes are nearly all the same from a wild fit


@inlined
def _sums(
    values: Array, weights: Array, tile: int, scale: Vector, offset: Vector, lowest: float32, highest: float32
) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """Weighted sums of q, q², r, q × r and r², for codes q that miss by r steps. Sums of misses cancel little."""
    inverse = inverse_of(scale)
    q = qq = r = qr = rr = everywhere(0)
    for run in runs_of(values, tile):
        steps, weight = (load(values, run) - offset) * inverse, load(weights, run)
        code = code_of(steps, lowest, highest)
        miss = steps - code
        weighted_code, weighted_miss = weight * code, weight * miss
        q, qq = q + weighted_code, qq + weighted_code * code
        r, qr, rr = r + weighted_miss, qr + weighted_miss * code, rr + weighted_miss * miss
    return q, qq, r, qr, rr


@kernel
def symmetric(values: Array, weights: Array, lowest: float32, reaches: Array, scales: Array) -> None:
    """Codes run from `lowest` to one short of its opposite. A trial puts the extreme value at one of `reaches`."""
    for tile in range(values.shape[0]):
        peak = extreme(values, tile)
        best, least = peak / lowest, everywhere(inf)
        for reach in reaches:
            scale = peak / reach
            _, qq, _, qr, rr = _sums(values, weights, tile, scale, everywhere(0), lowest, float32(-1) - lowest)
            growth = qr / greater(qq, NEGLIGIBLE)
            error = (rr - growth * qr) * scale * scale
            best, least = where(error < least, scale + scale * growth, best), lesser(error, least)
        store(scales, LANES * tile, best)


@kernel
def affine(
    values: Array, weights: Array, highest: float32, ceiling: float32, trims: Array, scales: Array, offsets: Array
) -> None:
    """Codes run from 0 to `highest`, and no offset is above `ceiling`.

    A trial trims the range at each end by a row of `trims`, in steps. The last trial starts from the best fit.
    """
    for tile in range(values.shape[0]):
        low, high = bounds(values, tile)
        low = lesser(low, ceiling)
        step = (high - low) / highest
        total = everywhere(0)
        for run in runs_of(values, tile):
            total += load(weights, run)
        share = 1 / total

        best_scale, best_offset, least = step, low, everywhere(inf)
        for trial in range(len(trims) + 1):
            scale, offset = best_scale, best_offset
            if trial < len(trims):
                scale = step * (1 - (trims[trial, 0] + trims[trial, 1]) / highest)
                offset = low + step * trims[trial, 0]
            q, qq, r, qr, rr = _sums(values, weights, tile, scale, offset, float32(0), highest)
            mean = q * share
            growth = (qr - mean * r) / (qq * (1 + DAMPING) - mean * q + NEGLIGIBLE)
            shift = lesser(r * share - mean * growth, (ceiling - offset) * inverse_of(scale))
            growth = (qr - shift * q) / greater(qq, NEGLIGIBLE)  # changes only if the ceiling held the shift back
            gain = growth * (qr - shift * q) + shift * (r + r - shift * total)
            error = (rr - gain) * scale * scale
            best_scale = where(error < least, scale + scale * growth, best_scale)
            best_offset = where(error < least, offset + scale * shift, best_offset)
            least = lesser(error, least)
        store(scales, LANES * tile, best_scale)
        store(offsets, LANES * tile, best_offset)
