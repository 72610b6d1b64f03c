"""int4 and int8 in groups: a value is (code − zero) × scale.

A band is unsigned codes (4-bit ones low nibble first), F32 scales and U8 zeros. If the groups are made of whole blocks
of 32 columns, there is a scale and a zero for each block. If not, there is one for each group, and a fourth array
gives each column's group.
"""

from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import BadValuesError, Band, Encoding, Loss
from gguf_tools.weights.floats import FAINT, INFINITY_BITS, reaches, within_range

BLOCK = 32
WHOLE_ROW = 1 << 40


@dataclass(frozen=True)
class Integers(Encoding):
    bits: int
    symmetric: bool  # every zero is the middle code
    in_blocks: bool = True
    activation_order: bool = False  # the reason, if it is not in blocks

    is_compact = True

    @property
    def name(self) -> str:
        name = f"int{self.bits}" if self.symmetric else f"asymmetric int{self.bits}"
        if self.in_blocks:
            return name
        return f"{name} in activation order" if self.activation_order else f"{name} in groups that split blocks of 32"

    @property
    def group(self) -> int:
        return BLOCK if self.in_blocks else WHOLE_ROW

    @property
    def native_type(self) -> ggml.TensorType | None:
        return None if self.bits == 8 and not self.symmetric else self.folded_type

    @property
    def folded_type(self) -> ggml.TensorType | None:
        if not self.in_blocks:
            return None
        return ggml.TYPES["Q8_0" if self.bits == 8 else "Q4_0" if self.symmetric else "Q4_1"]

    def check(self, band: Band) -> None:
        # AutoRound gives scales of both signs.
        if reaches(band[1], INFINITY_BITS["F32"]):
            raise BadValuesError("has a scale that is NaN or infinite")
        if self.symmetric and (band[2] != 1 << (self.bits - 1)).any():
            raise BadValuesError("has zero points off the middle, though its config says that it is symmetric")

    def decode(self, band: Band, scale: float, out: Array) -> None:
        codes, scales, zeros = band[:3]
        if self.in_blocks:
            blocks = scales.ravel(), np.float32(scale), zeros.ravel()
            kernels.integers.decode_blocks(codes.ravel(), self.bits, *blocks, out.ravel())
        else:
            kernels.integers.decode(codes, self.bits, scales * np.float32(scale), zeros, np.array(band[3][0]), out)

    def repack(self, band: Band, reader: Reader) -> tuple[Array, Loss | None]:
        assert self.native_type
        out = reader.array((band[1].size * self.native_type.block_bytes,), np.uint8)
        return out, self.fold(band, 1.0, out, reader)

    def fold(self, band: Band, scale: float, out: Array, reader: Reader) -> Loss | None:
        codes, scales, zeros = (part.ravel() for part in band)
        if self.bits == 8:
            blocks = codes.reshape(-1, BLOCK), out.reshape(len(scales), -1)
            largest, *loss = kernels.integers.to_q8_0(*blocks, scales, np.float32(scale), zeros)
        else:
            heads, loss = reader.array(scales.shape, np.uint32), []
            largest = kernels.integers.q4_heads(scales, np.float32(scale), zeros, self.symmetric, heads)
            kernels.nibbles.to_blocks(codes.view(np.uint64), heads, 2 if self.symmetric else 4, out)
        if within_range(largest) < FAINT and not loss:
            return Loss.between(scales * np.float32(scale), heads.view(np.float16)[::2])
        return Loss(*loss) if loss else None
