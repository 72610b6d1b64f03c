"""How far a type may stray from the source.

`close` is what this type gives at its best: the source's own codes, or the nearest value. `loose` is what any honest
quantizer stays within, even one that searches or passes through BF16. A tensor that is close nearly everywhere has to
be so everywhere, which is how one damaged byte is told from rounding.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.grids import E4M3
from gguf_tools.storage import Array

# The bits of precision, and the step between the smallest values.
FLOAT_FORMATS = {"F32": (24, 2.0**-149), "F16": (11, 2.0**-24), "BF16": (8, 2.0**-133)}
FOUR_BITS = {"NVFP4", "MXFP4", "INT4"}
# For the types that can carry 4-bit codes: the share of a block's largest value that rounding its scales may cost.
CARRIERS = {"Q6_K": 1 / 100, **dict.fromkeys(("Q4_0", "Q4_1", "Q5_0", "Q5_1"), 1 / 64)}
THROUGH_BF16 = 2.0**-8
FP16_STEP = 2.0**-24  # of a block's scale, at its smallest
SMALLEST_BLOCK = 32
# The lowest and the highest code.
CODES = {
    **{"Q4_0": (-8, 7), "Q5_0": (-16, 15), "Q6_K": (-32, 31), "NVFP4": (-6, 6)},
    **{"Q4_1": (0, 15), "Q5_1": (0, 31), "Q4_K": (0, 15), "Q5_K": (0, 31)},
}


class Lattice(NamedTuple):
    """The values that each sub-block's codes can stand for, given its scales.

    A quantizer may choose any scales, but then takes the nearest code. A damaged byte, be it a code or a scale, leaves
    values that are not the nearest, even where it changes them by less than the rounding does.
    """

    step: Array
    offset: Array

    @classmethod
    def of(cls, kind: ggml.TensorType, data: Array) -> "Lattice":
        blocks = data.reshape(-1, kind.block_bytes)

        def half(start: int) -> Array:
            return blocks[:, start : start + 2].copy().view(np.float16).astype(np.float32)

        offset: Array = np.zeros(1, np.float32)
        match kind.name:
            case "NVFP4":
                step = E4M3.take(blocks[:, :4])
            case "Q6_K":
                step = half(208) * blocks[:, 192:208].view(np.int8)
            case "Q4_K" | "Q5_K":
                multiples, minimums = gguf.quants.Q4_K.get_scale_min(blocks[:, 4:16])
                step, offset = half(0) * multiples, -half(2) * minimums
            case "Q4_1" | "Q5_1":
                step, offset = half(0), half(2)
            case _:
                step = half(0)
        return cls(step.reshape(-1, 1), np.broadcast_to(offset, step.shape).reshape(-1, 1))

    def excess(self, kind: ggml.TensorType, expected: Array, found: Array) -> Array:
        """By how much each value is further from the source's than the nearest one could be."""
        expected, found = expected.reshape(len(self.step), -1), found.reshape(len(self.step), -1)
        ends = [self.offset + self.step * code for code in CODES[kind.name]]
        within, half_step = expected.clip(np.minimum(*ends), np.maximum(*ends)), np.abs(self.step) / 2
        if kind == ggml.NVFP4:  # whose steps are a half up to 2, then 1, and 2 from 4 on
            sizes = np.abs(within)
            half_step = np.where(sizes > 4 * self.step, self.step, half_step / (1 + (sizes <= 2 * self.step)))
        return np.asarray(np.abs(within - found) - half_step)


@dataclass(frozen=True)
class Tolerance:
    kind: ggml.TensorType
    schemes: Collection[str]  # of the source
    arithmetic: float  # the relative error of working out the source's values in F32
    shift_step: float = 0  # between its smallest values, if a power of two may have moved into a side scale
    earlier: ggml.TensorType | None = None  # the coarsest other type that it has been through
    is_weighted: bool = False  # by an importance matrix, which may sacrifice any value of a column that is never used
    is_a_sum: bool = False  # so that a small value has the error of its larger terms

    @property
    def nmse(self) -> float:
        """Each bit quarters the error. This is about ten times that of normally distributed weights."""
        return 1e-3 if self._bits >= 16 else min(0.7, 32 * 4.0**-self._bits)

    @property
    def is_searched(self) -> bool:
        """Whether it was rounded once, from values that were not 4-bit codes already."""
        return not self.earlier and not FOUR_BITS.issuperset(self.schemes) and set(self.schemes) != {self.kind.name}

    def block(self, width: int) -> int:
        return max(self.kind.block_values, gcd(width, SMALLEST_BLOCK))

    def bounds(self, blocks: Array) -> tuple[Array, Array]:
        """`close` and `loose`, for the source's values in rows of `block`."""
        sizes, name = np.abs(blocks), self.kind.name
        slack = self.arithmetic * (sizes.max() if self.is_a_sum else sizes) + self._shifted(sizes)
        if name in FLOAT_FORMATS and not self.earlier:
            precision, smallest = FLOAT_FORMATS[name]
            half_steps = np.ldexp(np.sign(sizes), np.frexp(sizes)[1] - precision - 1)
            close = np.maximum(half_steps, smallest / 2) + slack
            return close, (close + THROUGH_BF16 * sizes if self.arithmetic else close)

        largest = sizes.max(axis=1, keepdims=True)
        underflow = FP16_STEP * (4096 if self.kind.block_values > 64 else 128)
        loose = largest * (1.5 if self.is_weighted and self._bits < 8 else min(1.5, 16 * 2.0**-self._bits)) + underflow
        if self.earlier:
            loose = 2 * loose + THROUGH_BF16 * sizes
            return loose, loose
        if set(self.schemes) == {name}:
            return slack, loose
        if name == "Q8_0":
            return largest / 253 + sizes * (
                2.0**-10 + THROUGH_BF16 * bool(self.arithmetic)
            ) + slack + 64 * FP16_STEP, loose
        if name in CARRIERS and FOUR_BITS.issuperset(self.schemes):
            # Q6_K multiplies a subnormal scale's rounding by thousands.
            rounding = np.minimum(2048 * FP16_STEP, largest / 16) if name == "Q6_K" else 0
            return largest * CARRIERS[name] + rounding + slack + 32 * FP16_STEP, loose
        return loose, loose

    def not_nearest(self, lattice: Lattice, blocks: Array, found: Array) -> Array:
        """Marks the values that another code of their block would have served better."""
        sizes = np.abs(blocks)
        largest = sizes.max(axis=1, keepdims=True)
        # ggml chooses the codes of its small blocks before it rounds their scales.
        slack = largest * (2.0**-9 if self.kind.block_values == SMALLEST_BLOCK else 1e-5) + FP16_STEP
        if not {"BF16", "F16"}.issuperset(self.schemes):
            slack = slack + THROUGH_BF16 * sizes
        is_flat = np.repeat(lattice.step == 0, blocks.size // len(lattice.step)).reshape(blocks.shape)
        is_lost = is_flat & (np.abs(found.reshape(blocks.shape) - blocks) > largest / 8 + 4096 * FP16_STEP)
        is_lost &= self.kind != ggml.NVFP4  # whose scales are not relative to their block's
        return np.asarray((lattice.excess(self.kind, blocks, found).reshape(blocks.shape) > slack) | is_lost)

    def _shifted(self, sizes: Array) -> Array | float:
        """Moving a power of two into the side scale rounds the E4M3 numbers that it makes subnormal."""
        step = self.shift_step
        return np.where(sizes < 9 * step, np.minimum(sizes, step) * 1.01, 0) if step else 0

    @property
    def _bits(self) -> float:
        return min(map(bits_of, (self.kind, self.earlier or self.kind)))


def bits_of(kind: ggml.TensorType) -> float:
    """FP8 spends some on its exponent."""
    return 6 if kind == ggml.F8_E4M3 else 8 * kind.block_bytes / kind.block_values
