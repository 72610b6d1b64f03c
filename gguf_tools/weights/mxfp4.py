"""MXFP4: a band is E2M1 codes, low nibble first, and an exponent byte (E8M0) for every 32."""

from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import BadValuesError, Band, Encoding, Loss

BLOCK = 32
OVERFLOWING_EXPONENT = 253  # 6 × 2¹²⁶ is beyond F32, and 255 is NaN


@dataclass(frozen=True)
class Mxfp4(Encoding):
    name = "MXFP4"
    group = BLOCK
    native_type = ggml.TYPES["MXFP4"]
    is_compact = True

    def check(self, band: Band) -> None:
        if band[1].max() >= OVERFLOWING_EXPONENT:
            raise BadValuesError("has a block scale that is NaN or overflows")

    def decode(self, band: Band, scale: float, out: Array) -> None:
        codes, exponents = band
        kernels.mxfp4.decode(codes.ravel(), exponents.ravel(), np.float32(scale), out.ravel())

    def repack(self, band: Band, reader: Reader) -> tuple[Array, Loss | None]:
        codes, exponents = band
        out = reader.array((codes.size + exponents.size,), np.uint8)
        kernels.nibbles.to_blocks(codes.ravel().view(np.uint64), exponents.ravel(), 1, out)
        return out, None
