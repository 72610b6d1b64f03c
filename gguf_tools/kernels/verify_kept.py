"""What `verify_comparing.measure` gives, in one pass over the codes, for a file that keeps or carries them.

They may call amiss what `measure` would not, which then has the last word.
"""

from numpy import float32, int8, int32, uint8, uint16, uint64

from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    greater,
    interleave,
    largest,
    lesser,
    loader,
    split,
    store,
    total,
    union,
    view,
    where,
)
from gguf_tools.kernels.verify_comparing import everywhere, load, size_of
from gguf_tools.kernels.verify_decoding import small_floats

load_32, load_4 = loader(32), loader(4)


@kernel
def bf16(stored: Array, written: Array) -> tuple[bool, int, float, float, float]:
    """In blocks of 32."""
    energy, differing, count = everywhere(0), view(load_32(stored, 0), int32) & 0, 0
    for block in range(stored.size // 32):
        pairs = view(load_32(stored, 32 * block), int32)
        differing |= pairs - view(load_32(written, 32 * block), int32)
        even, odd = view(pairs << 16, float32), view(pairs & -0x10000, float32)
        energy += even * even + odd * odd
        count += union((pairs & 0x7FFF7FFF) > 0)
    return union(differing) != 0, count, total(energy), 0.0, 0.0


@inlined
def _twice(codes: Vector) -> Vector:
    """The magnitudes of E2M1 values."""
    sizes = codes & 7
    return sizes + (greater(sizes, 4) - 4) + (greater(sizes + sizes, 12) - 12)


@inlined
def _squares(codes: Vector) -> Vector:
    """Of those, added in pairs."""
    twice = view(_twice(codes), uint16)
    return (twice & 255) * (twice & 255) + (twice >> 8) * (twice >> 8)


@kernel
def nvfp4_codes(pairs: Array, blocks: Array, weights: Array, scales: Array) -> bool:
    """Whether any differ. Gives each run's sum of squares, and its scale in `blocks`."""
    differing = view(load_32(pairs, 0), uint64) & 0
    for block in range(weights.size // 4):
        stored, written = load_32(pairs, 32 * block), load_32(blocks, 36 * block + 4)
        low, high = written & 15, written >> 4
        codes = view(interleave(view(low, uint64), view(high, uint64)), uint8)
        first, second = split(view(codes - interleave(stored & 15, stored >> 4), uint64))
        differing |= first | second
        sums = view(_squares(low) + _squares(high), uint64)
        sums += sums >> 32
        store(weights, 4 * block, convert(sums + (sums >> 16), uint16))
        store(scales, 4 * block, load_4(blocks, 36 * block))
    return bool(union(differing) != 0)


@kernel
def nvfp4_scales(
    stored: Array, scale: float32, written: Array, factor: float32, weights: Array, share: float32, shift: float32
) -> tuple[bool, int, float, float, float]:
    """With the same codes, a run's values are as close as its scales. `share` and `shift` are those of `close`."""
    amiss = energy = drift = squares = everywhere(0)
    counts = view(load(written, 0), int32) & 0
    for start in range(0, weights.size, 16):
        codes, weight = convert(load(written, start), int32), convert(convert(load(weights, start), int32), float32)
        step = small_floats(convert(load(stored, start), int32), 4, 3, 0x7F) * (scale * float32(0.5))
        error = small_floats(codes, 4, 3, 0x7F) * (factor * float32(0.5)) - step
        # The largest value is 12 steps. Half of `share` is left for the rounding of the products.
        allowed = step * (share * float32(0.5)) + where(12 * step < 9 * shift, lesser(step * 0.5, shift / 12), 0)
        amiss = greater(where(codes > 127, 1, size_of(error) - allowed), amiss)
        weighted = weight * step
        energy, drift, squares = energy + weighted * step, drift + weighted * error, squares + weight * error * error
        is_used = view(convert(where(weighted > 0, (codes & 0) + 1, 0), uint8), int32)
        counts += where(is_used > 0, (is_used & 0) + 1, 0)
    return largest(amiss) > 0, total(counts), total(energy), total(drift), total(squares)


@inlined
def _floats(signed_bytes: Vector) -> tuple[Vector, Vector]:
    """As two runs."""
    one, other = split(convert(convert(view(signed_bytes, int8), int32), float32))
    return one, other


@kernel
def nvfp4_in_q6_k(
    pairs: Array, stored: Array, scale: float32, blocks: Array, factor: float32, bounds: Array, steps: Array
) -> tuple[bool, int, float, float, float]:
    """Against the part of `close` that a block's peak gives. `steps` is room for those of a block on both sides."""
    of_peak, floor, cap = bounds
    energy = drift = squares = everywhere(0)
    is_amiss, count = False, 0
    for block in range(stored.size // 16):
        start, codes = 210 * block, convert(load(stored, 16 * block), int32)
        d = small_floats((codes & 0) + blocks[block, 208] + 256 * blocks[block, 209], 5, 10, 0x7C00)
        store(steps, 0, small_floats(codes, 4, 3, 0x7F) * (scale * float32(0.5)))
        store(steps, 16, convert(convert(view(load(blocks, start + 192), int8), int32), float32) * d * factor)
        peaks = worst = everywhere(0)
        for part in range(8):
            half, quarter, both = part >> 2, part & 3, load(pairs, 128 * block + 16 * part)
            low = load_32(blocks, start + 64 * half + 32 * (quarter & 1)) >> (4 * (quarter >> 1))
            high = load_32(blocks, start + 128 + 32 * half) >> (2 * quarter)
            written, kept = _floats(((low & 15) | ((high & 3) << 4)) - 32), interleave(both & 15, both >> 4)
            levels = _floats(where(kept > 7, 0 - _twice(kept), _twice(kept)))
            for run in range(2):
                value = levels[run] * steps[2 * part + run]
                error = written[run] * steps[16 + 2 * part + run] - value
                peaks, worst = greater(size_of(value), peaks), greater(size_of(error), worst)
                energy, drift, squares = energy + value * value, drift + value * error, squares + error * error
        peak = largest(peaks)
        is_amiss |= largest(worst) > 0.99 * (of_peak * peak + floor + min(cap, peak / 16))
        count += peak > 0
    return is_amiss, count, total(energy), total(drift), total(squares)


@kernel
def nibbles(
    codes: Array,
    levels: Array,
    scales: Array,
    zeros: Array,
    groups: Array,
    scale: float32,
    blocks: Array,
    lowest: int,
    steps: Array,
    offsets: Array,
    factor: float32,
    share_of_step: float32,
    share_of_offset: float32,
) -> tuple[bool, int, float, float, float]:
    """From what `verify_decoding.scaled` takes, to blocks that end with 32 nibbles: the low ones, and then the high.

    With the same codes, each value is off by its level times its step's error, and by an error that its block shares.
    Each may be a share of the step, since a block that is not all zero has a value of at least one step. Any `levels`
    are E2M1's, which share no error, so their signs change no sum.
    """
    across, size = groups.size // 2, blocks.shape[1]
    energy = drift = squares = everywhere(0)
    differing, is_amiss, count = load(blocks, 0) & 0, False, 0
    for row in range(len(codes)):
        for column in range(across):
            block, group = uint64(row * across + column), groups[uint64(2 * column)]
            if codes.shape[1] < 32 * across:
                pairs = load(codes, 16 * block)
                stored = interleave(pairs & 15, pairs >> 4)
            else:
                stored = load_32(codes, 32 * block)
            first, second = split(stored)
            differing |= (first | (second << 4)) - load(blocks, size * block + size - 16)
            zero, written = zeros[uint64(row), group], steps[block] * factor
            step = scales[uint64(row), group] * (scale * float32(0.5) if levels.size else scale)
            shared = (float32(lowest) + zero) * written + (offsets[block] * factor if offsets.size else float32(0))
            one, other = split(convert(convert(_twice(stored) if levels.size else stored, int32), float32) - zero)
            is_used = union(one * one + other * other > 0) & (step != 0)
            is_close = abs(written - step) <= abs(step) * share_of_step
            is_amiss |= not (is_close & (abs(shared) <= abs(step) * share_of_offset * is_used))
            count += is_used
            for each in one, other:
                value, error = each * step, each * (written - step) + shared
                energy, drift, squares = energy + value * value, drift + value * error, squares + error * error
    return is_amiss or union(differing) != 0, count, total(energy), total(drift), total(squares)
