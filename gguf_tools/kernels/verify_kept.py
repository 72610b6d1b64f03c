"""What `verify_comparing.measure` gives, without decoding, for a file that keeps the source's codes.

They may call amiss what `measure` would not, which then has the last word.
"""

from numpy import float32, int32, uint8, uint16, uint64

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
def _squares(codes: Vector) -> Vector:
    """Of twice the E2M1 values, added in pairs."""
    sizes = codes & 7
    twice = view(sizes + (greater(sizes, 4) - 4) + (greater(sizes + sizes, 12) - 12), uint16)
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
