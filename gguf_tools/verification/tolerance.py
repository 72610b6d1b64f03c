"""How far a type may stray from the source.

`close` is what this type gives at its best: the source's own codes, or the nearest value. `loose` is what any honest
quantizer stays within, even one that searches or passes through BF16. A tensor that is close nearly everywhere has to
be so everywhere, which is how one damaged byte is told from rounding.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import gcd

import numpy as np

from gguf_tools import ggml
from gguf_tools.storage import FLOATS, Array

# The bits of precision, and the step between the smallest values.
FLOAT_FORMATS = {"F32": (24, 2.0**-149), "F16": (11, 2.0**-24), "BF16": (8, 2.0**-133)}
FOUR_BITS = {"NVFP4", "MXFP4", "INT4"}
# For the types that can carry 4-bit codes: the share of a block's largest value that rounding its scales may cost.
CARRIERS = {"Q6_K": 1 / 100, **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1"), 1 / 64)}
THROUGH_BF16 = 2.0**-8
FP16_STEP = 2.0**-24  # of a block's scale, at its smallest
SMALLEST_BLOCK = 32


@dataclass(frozen=True)
class Tolerance:
    kind: ggml.TensorType
    schemes: Collection[str]  # of the source
    arithmetic: float  # the relative error of working out the source's values in F32

    @property
    def nmse(self) -> float:
        """Each bit quarters the error. This is about ten times that of normally distributed weights."""
        return 1e-3 if self.kind.name in FLOATS else min(0.7, 32 * 4.0**-self._bits)

    def block(self, width: int) -> int:
        return max(self.kind.block_values, gcd(width, SMALLEST_BLOCK))

    def bounds(self, blocks: Array) -> tuple[Array, Array]:
        """`close` and `loose`, for the source's values in rows of `block`."""
        sizes, name = np.abs(blocks), self.kind.name
        slack = self.arithmetic * sizes
        if name in FLOAT_FORMATS:
            precision, smallest = FLOAT_FORMATS[name]
            half_steps = np.ldexp(np.sign(sizes), np.frexp(sizes)[1] - precision - 1)
            close = np.maximum(half_steps, smallest / 2) + slack
            return close, (close + THROUGH_BF16 * sizes if self.arithmetic else close)

        largest = sizes.max(axis=1, keepdims=True)
        underflow = FP16_STEP * (4096 if self.kind.block_values > 64 else 128)
        loose = largest * min(1.5, 16 * 2.0**-self._bits) + underflow
        if set(self.schemes) == {name}:
            return slack, loose
        if name == "Q8_0":
            return largest / 253 + sizes * (2.0**-10 + THROUGH_BF16 * bool(self.arithmetic)) + 64 * FP16_STEP, loose
        if name in CARRIERS and FOUR_BITS.issuperset(self.schemes):
            return largest * CARRIERS[name] + 32 * FP16_STEP, loose
        return loose, loose

    @property
    def _bits(self) -> float:
        """A float spends some on its exponent."""
        return 6 if self.kind == ggml.F8_E4M3 else 8 * self.kind.block_bytes / self.kind.block_values
