"""ggml's tensor types."""

from math import prod
from typing import NamedTuple

import gguf


class TensorType(NamedTuple):
    name: str
    id: int
    block_values: int
    block_bytes: int

    @property
    def bits(self) -> float:
        """For each value, with the scales."""
        return 8 * self.block_bytes / self.block_values

    def fits(self, width: int) -> bool:
        return width % self.block_values == 0

    def bytes_for(self, *shape: int) -> int:
        return prod(shape) // self.block_values * self.block_bytes

    def __str__(self) -> str:
        return self.name


TYPES = {kind.name: TensorType(kind.name, kind.value, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
# Newer than the gguf package.
TYPES.setdefault("Q2_0", TensorType("Q2_0", 42, 64, 18))
TYPES.setdefault("F8_E4M3", TensorType("F8_E4M3", 43, 1, 1))

F32 = TYPES["F32"]
F16 = TYPES["F16"]
BF16 = TYPES["BF16"]
F8_E4M3 = TYPES["F8_E4M3"]
NVFP4 = TYPES["NVFP4"]
Q2_0 = TYPES["Q2_0"]
Q6_K = TYPES["Q6_K"]
Q8_0 = TYPES["Q8_0"]
