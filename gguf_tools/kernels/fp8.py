"""FP8 E4M3. No code may be NaN.

Read with a float's exponent bias, a normal code is right, and a subnormal one is n = 2⁻⁷ + half its value. Of n and
2n − 2⁻⁶, the lesser is right for both. That needs no branch, and no subnormal float, which some CPUs are slow with.
"""

from typing import Any

from numpy import float32, int8, int32, uint32

from gguf_tools.kernels.jit import Array, bits_of, float_of, inlined, kernel
from gguf_tools.kernels.vectors import Vector, convert, lesser, loader, store, view

REBIAS = (127 - 7) << 23
RUN = 32

load = loader(RUN)


@inlined
def e4m3_value(code: Any) -> Any:
    size = float_of(uint32(((code & 0x7F) << 20) + REBIAS))
    return float_of(uint32(min(bits_of(size), bits_of(size + size - float32(2**-6))) | uint32((code & 0x80) << 24)))


@inlined
def e4m3_values(codes: Vector) -> Vector:
    bits = convert(view(codes, int8), int32) << 20
    sizes = view((bits & (0x7F << 20)) + REBIAS, float32)
    return view(view(lesser(sizes, sizes + sizes - 2**-6), int32) | (bits & (1 << 31)), float32)


@kernel
def decode(codes: Array, scales: Array, group: int, scale: float32, out: Array) -> None:
    """`scales[row, k]` belongs to the row's k-th run of `group` codes. The last run may be short."""
    height, width = codes.shape
    for row in range(height):
        for k in range(scales.shape[1]):
            start, stop, factor = k * group, min((k + 1) * group, width), scales[row, k] * scale
            while start + RUN <= stop:
                store(out, row * width + start, e4m3_values(load(codes, row * width + start)) * factor)
                start += RUN
            for column in range(start, stop):
                out[row, column] = e4m3_value(codes[row, column]) * factor
