"""A short cut past decoding, for the two conversions that are little more than a copy."""

import math
from typing import NamedTuple

import numpy as np

from gguf_tools import kernels
from gguf_tools.checks.verification.bands import Span, read_rows
from gguf_tools.checks.verification.tolerance import Bounds
from gguf_tools.storage import Reader

FAINTEST = 1e-12  # below this energy, the squares of errors may vanish in F32


class Sums(NamedTuple):
    """Over some values, in F32."""

    is_amiss: bool  # any of them may break a rule
    blocks: int  # that are not all zero
    energy: float
    drift: float  # each value times its error
    error: float

    @property
    def will_do(self) -> bool:
        is_in_range = math.isfinite(self.energy + self.error) and (self.energy > FAINTEST or not self.blocks)
        # The file's own energy follows from these, unless it is far smaller.
        return is_in_range and not self.is_amiss and self.energy + self.drift >= self.energy / 4


def measure_kept(expected: Span, found: Span, width: int, bounds: Bounds, reader: Reader) -> Sums | None:
    """None unless all is well."""
    form, size = (expected.scheme, len(expected.tensors), found.scheme, len(found.tensors)), len(found.rows) * width
    tensors = (read_rows(tensor, reader, side.rows) for side in (expected, found) for tensor in side.tensors)
    with reader.frame():
        if form == ("BF16", 1, "BF16", 1) and width % 32 == 0 and expected.factor == found.factor == 1:
            sums = Sums(*kernels.verify_kept.bf16(*tensors))
        elif form == ("NVFP4", 2, "NVFP4", 1) and size % 256 == 0:
            pairs, stored, blocks = (rows.view(np.uint8) for rows in tensors)
            weights, written = reader.array((size // 16,), np.uint16), reader.array((size // 16,), np.uint8)
            if kernels.verify_kept.nvfp4_codes(pairs, blocks, weights, written):
                return None
            scales, close = (stored, expected.factor, written, found.factor), (bounds.of_size, bounds.shift)
            sums = Sums(*kernels.verify_kept.nvfp4_scales(*scales, weights, *map(np.float32, close)))
        else:
            return None
    return sums if sums.will_do else None
