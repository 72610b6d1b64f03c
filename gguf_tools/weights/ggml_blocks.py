"""Weights that are already in one of ggml's types: a band is the bytes of its blocks."""

from dataclasses import dataclass

import gguf
import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import BadValuesError, Band, E4m3Place, Encoding, Loss
from gguf_tools.weights.nvfp4 import LARGEST_CODE, Nvfp4

SCALE_BYTES = 4  # at the start of an NVFP4 block


@dataclass(frozen=True)
class Blocks(Encoding):
    type: ggml.TensorType
    is_compact = True

    @property
    def name(self) -> str:
        return self.type.name

    @property
    def group(self) -> int:
        return self.type.block_values

    @property
    def native_type(self) -> ggml.TensorType:
        return self.type

    def check(self, band: Band) -> None:
        """Blocks that are only copied are not ours to judge."""

    def decode(self, band: Band, scale: float, out: Array) -> None:
        try:
            values = gguf.dequantize(band[0], gguf.GGMLQuantizationType(self.type.id))
        except (NotImplementedError, ValueError):  # the second for a type that is newer than the package
            raise BadValuesError(f"is {self.type}, which can be copied but not changed") from None
        if not np.isfinite(values).all():
            raise BadValuesError("holds NaN or infinite values")
        np.multiply(values, np.float32(scale), out=out)


@dataclass(frozen=True)
class Nvfp4Blocks(Blocks):
    type: ggml.TensorType = ggml.NVFP4
    folded_type = ggml.Q6_K
    e4m3 = E4m3Place(0, LARGEST_CODE, ggml.NVFP4.block_bytes)

    def check(self, band: Band) -> None:
        Nvfp4().check((band[0], _blocks(band)[:, :SCALE_BYTES]))

    def decode(self, band: Band, scale: float, out: Array) -> None:
        Nvfp4().decode(_as_produced(band), scale, out)

    def fold(self, band: Band, scale: float, out: Array, reader: Reader) -> Loss:
        return Nvfp4().fold(_as_produced(band), scale, out, reader)


def _blocks(band: Band) -> Array:
    return band[0].reshape(-1, ggml.NVFP4.block_bytes)


def _as_produced(band: Band) -> Band:
    words = _blocks(band).view(np.uint32)
    codes, scales = np.empty((len(words), 4), np.uint64), np.empty(len(words), np.uint32)
    kernels.nvfp4.unrepack(words, codes, scales)
    return codes.view(np.uint8), scales.view(np.uint8)
