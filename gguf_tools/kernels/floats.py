"""F32 to and from the 16-bit floats, rounding to nearest even. Encoders return the largest magnitude's bits."""

from typing import Any

from numpy import float32, int32, uint32

from gguf_tools.kernels.jit import Array, bits_of, float_of, inlined, kernel
from gguf_tools.kernels.vectors import convert, loader, total, view, where

HALF_INFINITY = 0x7C00
HALF_REBIAS = (127 - 15) << 23
SMALLEST_NORMAL_HALF = 113 << 23
RUN = 64

load = loader(RUN)


@inlined
def half_bits(value: Any) -> Any:
    """Done in integers, because not every CPU converts halves. What is too large, or NaN, gives infinity."""
    bits = bits_of(value)
    size = int32(bits & 0x7FFFFFFF)
    normal = int32(int32(size - HALF_REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13)
    # Adding 0.5 pushes out, and so rounds away, the bits that a subnormal half cannot hold.
    subnormal = int32(bits_of(float_of(uint32(size)) + float32(0.5)) - 0x3F000000)
    half = subnormal if size < SMALLEST_NORMAL_HALF else min(normal, int32(HALF_INFINITY))
    return uint32(half | int32((bits >> 16) & 0x8000))


@inlined
def half_value(half: Any) -> Any:
    """Of a finite half."""
    size = int32(half & 0x7FFF)
    normal = uint32((size << 13) + HALF_REBIAS)
    subnormal = bits_of(float32(size) * float32(2.0**-24))
    return float_of(uint32((subnormal if size < 0x400 else normal) | uint32((half & 0x8000) << 16)))


@inlined
def squared(value: Any) -> Any:
    """For `**`, numba would start its whole compiler."""
    return float(value) * float(value)


@kernel
def from_bf16(bits: Array, scale: float32, out: Array) -> None:
    for i in range(bits.size):
        out[i] = float_of(uint32(uint32(bits[i]) << 16)) * scale


@kernel
def from_f16(bits: Array, scale: float32, out: Array) -> None:
    for i in range(bits.size):
        out[i] = half_value(bits[i]) * scale


@kernel
def to_bf16(values: Array, out: Array) -> Any:
    largest = uint32(0)
    for i in range(values.size):
        bits = bits_of(values[i])
        rounded = uint32(uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
        out[i] = rounded
        largest = max(largest, uint32(rounded & 0x7FFF))
    return largest


@kernel
def to_f16(values: Array, out: Array) -> Any:
    largest = uint32(0)
    for i in range(values.size):
        half = half_bits(values[i])
        out[i] = half
        largest = max(largest, uint32(half & 0x7FFF))
    return largest


@kernel
def squared_error(values: Array, bits: Array, is_bf16: bool) -> tuple[float, float]:
    """The sum of squared errors, and of squared values. Both arrays are whole runs."""
    error = energy = 0.0
    for start in range(0, values.size, RUN):
        run, halves = load(values, start), convert(load(bits, start), int32)
        sizes = halves & 0x7FFF
        half = where(sizes < 0x400, convert(sizes, float32) * 2.0**-24, view((sizes << 13) + HALF_REBIAS, float32))
        misses = (view(sizes << 16, float32) if is_bf16 else half) - view(view(run, int32) & 0x7FFFFFFF, float32)
        error, energy = error + total(misses * misses), energy + total(run * run)
    return error, energy
