"""NVFP4: a band is E2M1 codes, low nibble first, and an E4M3 scale byte for every 16."""

from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import BadValuesError, Band, E4m3Place, Encoding, Loss
from gguf_tools.weights.floats import E4M3_NAN, within_range

SUB_BLOCK = 16
LARGEST_CODE, LARGEST_SCALE = 6, 448
NEGLIGIBLE_SCALE = 1e-20  # no fp16 is small enough for what it multiplies


@dataclass(frozen=True)
class Nvfp4(Encoding):
    name = "NVFP4"
    group = SUB_BLOCK
    native_type = ggml.NVFP4
    folded_type = ggml.Q6_K
    is_compact = True
    e4m3 = E4m3Place(1, LARGEST_CODE)

    def check(self, band: Band) -> None:
        # ggml reads a NaN scale as zero, and its back ends disagree about a negative one.
        if band[1].max() >= E4M3_NAN:
            raise BadValuesError("has a block scale that is NaN or negative")

    def decode(self, band: Band, scale: float, out: Array) -> None:
        codes, scales = band
        kernels.nvfp4.decode(codes.ravel(), scales.ravel(), np.float32(scale), out.ravel())

    def repack(self, band: Band, reader: Reader) -> tuple[Array, Loss | None]:
        codes, scales = band
        out = reader.array((codes.size + scales.size,), np.uint8)
        kernels.nvfp4.repack(codes.ravel().view(np.uint64), scales.ravel().view(np.uint32), out)
        return out, None

    def fold(self, band: Band, scale: float, out: Array, reader: Reader) -> Loss:
        if abs(scale) < NEGLIGIBLE_SCALE:
            out.fill(0)
            return Loss(0, 0)
        largest, *loss = kernels.nvfp4_fold.fold(band[0].ravel(), band[1].ravel(), np.float32(scale), out)
        within_range(largest)
        return Loss(*loss)
