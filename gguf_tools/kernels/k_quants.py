"""The K-quants' sub-scales: small whole multiples of a block's fp16 `d`.

Rounding a fitted scale to such a multiple spoils the fit, so the multiples near it are tried on the values themselves.
"""

from typing import Any

from numpy import float32, inf, uint32

from gguf_tools.kernels.floats import half_bits, half_value
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.tiles import (
    LANES,
    code_of,
    error_of,
    everywhere,
    extreme,
    load,
    magnitude,
    store_bytes,
)
from gguf_tools.kernels.vectors import (
    lesser,
    nearest,
    store,
    where,
)

SIX_BITS = 63
Q6_K_STEPS = 120  # of 127, so that even the largest sub-scale has larger ones to try


@inlined
def _share_unit(numbers: Array, start: int, count: int, most: float32, units: Array) -> Any:
    """Gives these sub-blocks the fp16 that the largest of them is `most` of, or less. Returns its bits."""
    top = float32(0)
    for i in range(start, start + count):
        top = max(top, abs(numbers[i]))
    half = half_bits(top / most)
    half = uint32(half + 1) if half < 0x400 and half_value(half) * most < top else half  # subnormals are coarse
    for i in range(start, start + count):
        units[i] = half_value(half)
    return half


@kernel
def choose_with_minimum(
    values: Array,
    weights: Array,
    highest: float32,
    nudges: Array,
    lines: Array,
    units: Array,
    halves: Array,
    steps: Array,
) -> None:
    """For Q4_K and Q5_K. `lines` holds the fitted scales and offsets, and gets those that can be stored.

    Fills `halves` with each block's `d` and `dmin`, and `steps` with their multiples. A trial adds a row of
    `nudges` to the nearest multiples. `units` is scratch.
    """
    count = values.shape[0]
    for block in range(2 * count):
        for kind in range(2):
            halves[block, kind] = _share_unit(lines[kind], 8 * block, 8, float32(SIX_BITS), units[kind])
    for tile in range(count):
        fitted, depth = load(lines, LANES * tile), 0 - load(lines, LANES * (count + tile))
        d, dmin = load(units, LANES * tile), load(units, LANES * (count + tile))
        best_multiple = best_minimum = everywhere(0)
        least = everywhere(inf)
        for trial in range(len(nudges)):
            multiple = code_of(fitted / d + nudges[trial, 0], float32(0), float32(SIX_BITS))
            # The middle of the range stays where it was fitted.
            centred = depth + (multiple * d - fitted) * (highest / 2)
            minimum = code_of(centred / dmin + nudges[trial, 1], float32(0), float32(SIX_BITS))
            error = error_of(values, weights, tile, multiple * d, 0 - minimum * dmin, float32(0), highest)
            best_multiple = where(error < least, multiple, best_multiple)
            best_minimum = where(error < least, minimum, best_minimum)
            least = lesser(error, least)
        store_bytes(steps, LANES * tile, best_multiple)
        store_bytes(steps, LANES * (count + tile), best_minimum)
        store(lines, LANES * tile, best_multiple * d)
        store(lines, LANES * (count + tile), 0 - best_minimum * dmin)


@kernel
def write_heads(halves: Array, steps: Array, out: Array) -> None:
    """The 16 bytes that begin a block of Q4_K or Q5_K."""
    for block in range(out.shape[0]):
        for kind in range(2):
            out[block, 2 * kind], out[block, 2 * kind + 1] = halves[block, kind] & 0xFF, halves[block, kind] >> 8
            for k in range(4):
                early, late = steps[kind, 8 * block + k], steps[kind, 8 * block + 4 + k]
                out[block, 4 + 4 * kind + k] = early | (late >> 4 << 6)
        for k in range(4):
            out[block, 12 + k] = (steps[0, 8 * block + 4 + k] & 15) | ((steps[1, 8 * block + 4 + k] & 15) << 4)


@kernel
def choose_q6_k(values: Array, weights: Array, scales: Array, units: Array, steps: Array, out: Array) -> None:
    """A tile is a block. Fills `scales`, and each block's sub-scales and `d` in `out`. The rest is scratch."""
    for tile in range(values.shape[0]):
        plain = extreme(values, tile) / -32
        store(scales, LANES * tile, plain)
        half = _share_unit(scales, LANES * tile, LANES, float32(Q6_K_STEPS), units)
        d, sign = load(units, LANES * tile), where(plain < 0, everywhere(-1), 1)
        start, best, least = nearest(magnitude(plain) / d), everywhere(0), everywhere(inf)
        for nudge in range(-2, 10):
            multiple = code_of(start + nudge, float32(0), float32(127)) * sign
            error = error_of(values, weights, tile, multiple * d, everywhere(0), float32(-32), float32(31))
            best, least = where(error < least, multiple, best), lesser(error, least)
        store(scales, LANES * tile, best * d)
        store_bytes(steps, 0, best)
        for k in range(LANES):
            out[tile, 192 + k] = steps[k]
        out[tile, 208], out[tile, 209] = half & 0xFF, half >> 8
