"""FP8 E4M3."""

from typing import Any

from numpy import float32, int32, uint32

from gguf_tools.kernels.jit import Array, bits_of, float_of, inlined, kernel


@inlined
def e4m3_value(code: Any) -> Any:
    """Of a code that is not NaN."""
    size = int32(code & 0x7F)
    normal = uint32((size << 20) + ((127 - 7) << 23))
    subnormal = bits_of(float32(size) * float32(2.0**-9))
    return float_of(uint32((subnormal if size < 8 else normal) | uint32((code & 0x80) << 24)))


@inlined
def _decode_run(codes: Array, scale: Any, out: Array) -> None:
    for i in range(codes.size):
        out[i] = e4m3_value(codes[i]) * scale


@kernel
def decode(codes: Array, scales: Array, group: int, scale: float32, out: Array) -> None:
    """`scales[row, k]` belongs to the row's k-th run of `group` codes. The last run may be short."""
    for row in range(codes.shape[0]):
        for k in range(scales.shape[1]):
            start = k * group
            _decode_run(codes[row, start : start + group], scales[row, k] * scale, out[row, start : start + group])
