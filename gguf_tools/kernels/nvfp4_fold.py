"""Carries NVFP4 into Q6_K with its global scale folded in, keeping the codes.

Q6_K has the same sub-blocks of 16: value = d × sub-scale × code. Twice an E2M1 value is a whole number up to 12, so it
serves as the code, and can be doubled where a sub-scale would pass 127. What remains is to find the fp16 `d` of which
a block's 16 scales are most nearly multiples, up to 254 times.
"""

from typing import Any

from numpy import float32, int32, uint8, uint16, uint32, uint64

from gguf_tools.kernels.floats import half_bits, half_value, squared
from gguf_tools.kernels.fp8 import e4m3_values
from gguf_tools.kernels.jit import Array, inlined, kernel
from gguf_tools.kernels.nvfp4 import twice_e2m1_sizes
from gguf_tools.kernels.vectors import (
    Vector,
    convert,
    interleave,
    largest,
    lesser,
    loader,
    nearest,
    split,
    store,
    total,
    union,
    view,
    where,
)

MOST_STEPS = 254
GOOD_ENOUGH = 2.5e-7  # the squared relative error of a normal fp16 at its worst
TRIES = 8

load_codes, load_scales = loader(128), loader(16)


@inlined
def _energies(low: Vector, high: Vector) -> Vector:
    """Each sub-block's sum of squares, from the sizes of its even and its odd codes."""
    low, high = view(low, uint16), view(high, uint16)
    a, b, c, d = low & 0xFF, low >> 8, high & 0xFF, high >> 8
    sums = view(a * a + b * b + c * c + d * d, uint64)
    sums = convert(sums + (sums >> 32), int32)
    return convert((sums & 0xFFFF) + (sums >> 16), float32)


@inlined
def _steps(units: Vector, d: Any) -> Vector:
    """The nearest multiples of d that sub-scales, with their codes doubled if need be, can reach."""
    ratios = lesser(units * (float32(1) / d), MOST_STEPS)
    return where(ratios < 127.5, nearest(ratios), 2 * nearest(ratios * 0.5))


@inlined
def _error(units: Vector, energies: Vector, d: Any) -> Any:
    misses = _steps(units, d) * d - units
    return total(energies * misses * misses)


@inlined
def _choose(units: Vector, energies: Vector, energy: Any, unit: Any) -> tuple[Any, Any]:
    """The bits of d, and its squared error in units."""
    top, common = largest(units), union(convert(units, int32))
    # The largest power of two that keeps every multiple whole, or else the smallest that reaches the top.
    power = float32(max(int(common & -common), 1))
    while power * float32(MOST_STEPS) < top:
        power += power
    best = max(half_bits(power * unit), uint32(1))
    least = _error(units, energies, half_value(best) / unit)
    if least > energy * float32(GOOD_ENOUGH):
        # Either the scales span too many octaves, or d is subnormal and was rounded coarsely.
        for attempt in range(TRIES):
            half = max(half_bits(top * unit / float32(MOST_STEPS - 2 * attempt)), uint32(1))
            error = _error(units, energies, half_value(half) / unit)
            if error < least:
                best, least = half, error
    return best, least


@inlined
def _six_bits(sizes: Vector, negative: Vector, doubled: Vector) -> Vector:
    """Codes plus 32. A 64-bit word holds those of one sub-block."""
    words = view(sizes, uint64)
    sizes = view(where(doubled, words + words, words), uint8)
    return where(negative, 32 - sizes, 32 + sizes)


@inlined
def _store_half(out: Array, start: int, half: int, codes: Vector) -> None:
    first, second = split(codes)
    store(out, start + 64 * half, (first & 15) | (second << 4))
    even, odd = split((first >> 4) | (second & 0x30))
    store(out, start + 128 + 32 * half, even | (odd << 2))


@kernel
def fold(codes: Array, scales: Array, scale: float32, out: Array) -> tuple[Any, float, float]:
    """Returns the bits of the largest d, the squared error, and the sum of squares."""
    unit = abs(scale) / float32(2 * 512)  # the codes are doubled, and the scales counted in 2⁻⁹, which makes them whole
    largest_half, total_error, total_energy = uint32(0), 0.0, 0.0
    for block in range(scales.size // 16):
        pairs = load_codes(codes, 128 * block)
        low, high = twice_e2m1_sizes(pairs), twice_e2m1_sizes(pairs >> 4)
        energies = _energies(low, high)
        # An all-zero sub-block may have any scale, and must not sway the choice of d.
        units = where(energies > 0, e4m3_values(load_scales(scales, 16 * block)) * 512, 0)
        energy = total(energies * units * units)
        half, error = _choose(units, energies, energy, unit)
        steps = convert(_steps(units, half_value(half) / unit), int32)

        start, doubled = 210 * block, steps > 127
        first, second = split(
            interleave(_six_bits(low, (pairs & 8) > 0, doubled), _six_bits(high, pairs > 127, doubled))
        )
        _store_half(out, start, 0, first)
        _store_half(out, start, 1, second)
        store(out, start + 192, convert(where(doubled, steps >> 1, steps), uint8))
        out[start + 208] = half & 0xFF
        out[start + 209] = (half >> 8) | (0x80 if scale < 0 else 0)
        largest_half = max(largest_half, half)
        total_error += error
        total_energy += energy
    return largest_half, total_error * squared(unit), total_energy * squared(unit)
