"""A short cut past decoding, for the conversions that are little more than a copy."""

import math
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.checks.verification.bands import Band, Span
from gguf_tools.checks.verification.grids import read_rows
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
        elif form == ("NVFP4", 2, "Q6_K", 1):
            pairs, stored, blocks = (rows.view(np.uint8) for rows in tensors)
            blocks = blocks.reshape(-1, ggml.TYPES["Q6_K"].block_bytes)
            sides = pairs, stored, expected.factor, blocks, found.factor
            of_peak = np.array([bounds.of_peak, bounds.floor, bounds.cap], np.float32)
            sums = Sums(*kernels.verify_kept.nvfp4_in_q6_k(*sides, of_peak, reader.array((32,), np.float32)))
        else:
            return None
    return sums if sums.will_do else None


def measure_nibbles(
    source: Band, scale: np.float32, file: Band, factor: np.float32, height: int, bounds: Bounds
) -> Sums | None:
    """The same for MXFP4 as itself, and for int4 as Q4_0 or Q4_1."""
    if source.coded is None or file.blocks is None or file.lattice is None:
        return None
    coded, (levels, lowest, _, steps, offsets, _) = source.coded(0, height), file.lattice
    runs = coded.groups
    is_in_blocks = len(runs) * height == 2 * len(file.blocks) and np.array_equal(runs[::2], runs[1::2])
    if not (is_in_blocks and np.array_equal(coded.levels, levels)):
        return None
    # The two errors share what is allowed, and leave a little for the rounding of the products.
    shares = np.float32((bounds.of_size + bounds.of_peak) * 0.49), np.float32(bounds.of_peak * 0.49)
    sums = Sums(*kernels.verify_kept.nibbles(*coded, scale, file.blocks, lowest, steps, offsets, factor, *shares))
    return sums if sums.will_do else None
