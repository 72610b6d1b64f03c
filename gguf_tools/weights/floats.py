"""Encodings with one code per value: plain floats and FP8."""

from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array
from gguf_tools.storage.tensor import as_float32
from gguf_tools.weights.encoding import BadValuesError, Band, E4m3Place, Encoding, OutOfRangeError

INFINITY_BITS = {"BF16": 0x7F80, "F16": 0x7C00, "F32": 0x7F800000, "F64": 0x7FF0000000000000}
E4M3_NAN = 0x7F
FAINT = 0x100  # the bits of an fp16 so far below the normal ones that it has lost precision
WORTH_A_KERNEL = 1 << 15  # values; norms and biases alone never make us load LLVM


def reaches(values: Array, bits: int) -> bool:
    """Whether any float's magnitude has these bits or more. Two reductions, with no temporary array."""
    size = values.itemsize
    sign = 1 << (8 * size - 1)
    return bool(values.view(f"i{size}").max() >= bits or values.view(f"u{size}").max() >= sign | bits)


def within_range(largest: int, dtype: str = "F16") -> int:
    """`largest` is the bits of the largest magnitude that a kernel wrote."""
    if largest >= INFINITY_BITS[dtype]:
        raise OutOfRangeError
    return int(largest)


def check_scales(scales: Array) -> None:
    if not (scales.min() >= 0 and scales.max() < np.inf):
        raise BadValuesError("has a scale that is NaN, infinite or negative")


@dataclass(frozen=True)
class Plain(Encoding):
    dtype: str

    @property
    def name(self) -> str:
        return self.dtype

    @property
    def native_type(self) -> ggml.TensorType | None:
        return None if self.dtype == "F64" else ggml.TYPES[self.dtype]

    def check(self, band: Band) -> None:
        if reaches(band[0], INFINITY_BITS[self.dtype]):
            raise BadValuesError("holds NaN or infinite values")

    def decode(self, band: Band, scale: float, out: Array) -> None:
        (values,) = band
        if values.itemsize == 2 and values.size >= WORTH_A_KERNEL:
            widen = kernels.floats.from_bf16 if self.dtype == "BF16" else kernels.floats.from_f16
            widen(values.view(np.uint16).ravel(), np.float32(scale), out.ravel())
        else:
            np.multiply(as_float32(values, self.dtype), np.float32(scale), out=out)


@dataclass(frozen=True)
class Fp8(Encoding):
    """E4M3 codes. With a `block`, the band also has an F32 scale for every so many columns."""

    block: int | None = None
    grain: str = "tensor"

    @property
    def name(self) -> str:
        return f"FP8 per {self.grain}"

    @property
    def group(self) -> int:
        return self.block or 1

    @property
    def native_type(self) -> ggml.TensorType | None:
        return None if self.block else ggml.F8_E4M3

    @property
    def e4m3(self) -> E4m3Place | None:
        return None if self.block else E4m3Place(0, 1)

    def check(self, band: Band) -> None:
        if reaches(band[0], E4M3_NAN):
            raise BadValuesError("holds FP8 codes that are NaN")
        if self.block:
            check_scales(band[1])

    def decode(self, band: Band, scale: float, out: Array) -> None:
        codes = band[0]
        scales = band[1] if self.block else np.ones((len(codes), 1), np.float32)
        kernels.fp8.decode(codes, scales, self.block or codes.shape[1], np.float32(scale), out)
