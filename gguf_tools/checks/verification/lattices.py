"""The values that a block's codes can stand for, given its scales.

A quantizer may choose any scales, but then takes the nearest code. A damaged byte, be it a code or a scale, leaves
values that are not the nearest, even where it changes them by less than the rounding does.
"""

from typing import NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.grids import E4M3
from gguf_tools.storage import Array

# The lowest and the highest code.
CODES = {
    **{"Q4_0": (-8, 7), "Q5_0": (-16, 15), "Q6_K": (-32, 31), "NVFP4": (-6, 6)},
    **{"Q4_1": (0, 15), "Q5_1": (0, 31), "Q4_K": (0, 15), "Q5_K": (0, 31)},
}


class Lattice(NamedTuple):
    """With a row for each sub-block."""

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
