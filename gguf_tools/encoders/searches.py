"""Encoders for the types of 4 to 6 bits, whose scales are searched for the least error."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Loss, OutOfRangeError
from gguf_tools.weights.floats import INFINITY_BITS, reaches
from gguf_tools.weights.nvfp4 import LARGEST_SCALE

TOO_LARGE = 0x4F000000  # the bits of 2³¹: no block reaches it, and the squares of anything less are finite

# The trials, which the kernels explain. Each costs one pass over the values.
REACHES = {4: np.arange(-9, -6.4, 0.25, dtype=np.float32), 5: np.arange(-17, -13.4, 0.25, dtype=np.float32)}
TRIMS = np.array(list(product((0, -0.3, 0.3, 0.6), repeat=2)), np.float32)
NUDGES = np.array(list(product((0, -1, 1), (-0.5, 0.5))), np.float32)


class Method(NamedTuple):
    encoder: str  # a method of `_Search`
    bits: int
    # Where those bits go, as the arguments of `kernels.blocks.weave`: shift, bits, run and start.
    weaves: tuple[tuple[int, int, int, int], ...]


SEARCHES = {
    "NVFP4": Method("nvfp4", 4, ((0, 4, 8, 4),)),
    "Q4_K": Method("with_minimum", 4, ((0, 4, 32, 16),)),
    "Q5_K": Method("with_minimum", 5, ((0, 4, 32, 48), (4, 1, 32, 16))),
    "Q6_K": Method("q6_k", 6, ((0, 4, 64, 0), (4, 2, 32, 128))),
    "Q4_0": Method("symmetric", 4, ((0, 4, 16, 2),)),
    "Q4_1": Method("affine", 4, ((0, 4, 16, 4),)),
    "Q5_0": Method("symmetric", 5, ((0, 4, 16, 6),)),
    "Q5_1": Method("affine", 5, ((0, 4, 16, 8),)),
}


def search(
    kind: ggml.TensorType, rows: Array, importance: Array | None, out: Array, reader: Reader, halvings: int = 0
) -> Loss:
    """Fills `out` with the rows' blocks. `importance` weighs the errors in each column. `halvings` are NVFP4's."""
    if reaches(rows, TOO_LARGE):
        raise OutOfRangeError
    row = SEARCHES[kind.name]
    work = _Search(kind, rows, importance, out, reader, halvings)
    getattr(work, row.encoder)(row.bits)
    for weave in row.weaves:
        kernels.blocks.weave(work.codes.view(np.uint64), *weave, work.blocks)
    return work.loss


class _Search:
    """Each method writes the blocks' scales, and leaves a byte for each code and the loss."""

    def __init__(
        self, kind: ggml.TensorType, rows: Array, importance: Array | None, out: Array, reader: Reader, halvings: int
    ) -> None:
        self.largest_scale = np.float32(LARGEST_SCALE / 2**halvings)
        size = 16 if kind in (ggml.Q6_K, ggml.NVFP4) else 32
        self.reader, self.sub_blocks, self.blocks = reader, rows.reshape(-1, size), out.reshape(-1, kind.block_bytes)
        lanes = kernels.tiles.LANES
        count = -(-len(self.sub_blocks) // lanes)
        self.values, self.weights = reader.array((2, count, size, lanes), np.float32)
        kernels.tiles.arrange(self.sub_blocks, self.values)
        if importance is None:
            self.weights.fill(1)
        else:
            kernels.tiles.arrange(importance.reshape(-1, size), self.weights)
        self.lines = reader.array((2, count * lanes), np.float32)
        self.lines.fill(0)
        self.scales, self.offsets = self.lines
        self.codes = reader.array((len(self.blocks), kind.block_values), np.uint8)
        self.loss = Loss(0, 0)

    def symmetric(self, bits: int) -> None:
        lowest = -(1 << (bits - 1))
        if bits == 4:  # the bias is a quarter as large with each further bit
            kernels.tiles.favour_large(self.values, self.weights)
        kernels.fitting.symmetric(self.values, self.weights, np.float32(lowest), REACHES[bits], self.scales)
        self._finish_small_blocks(bits, lowest, self.scales)

    def affine(self, bits: int) -> None:
        self._fit_affine(bits, ceiling=2.0**31)
        self._finish_small_blocks(bits, 0, self.scales, self.offsets)

    def with_minimum(self, bits: int) -> None:
        self._fit_affine(bits, ceiling=0)
        units, steps = self.reader.array(self.lines.shape, np.float32), self.reader.array(self.lines.shape, np.uint8)
        halves, highest = self.reader.array((len(self.scales) // 8, 2), np.uint16), np.float32((1 << bits) - 1)
        kernels.k_quants.choose_with_minimum(
            self.values, self.weights, highest, NUDGES, self.lines, units, halves, steps
        )
        kernels.k_quants.write_heads(halves, steps, self.blocks)
        self._round(bits, 0, halves=slice(0, 4))

    def q6_k(self, bits: int) -> None:
        units, steps = (
            self.reader.array(self.scales.shape, np.float32),
            self.reader.array(self.values.shape[-1:], np.uint8),
        )
        kernels.k_quants.choose_q6_k(self.values, self.weights, self.scales, units, steps, self.blocks)
        self._round(bits, -32, halves=slice(208, 210))

    def nvfp4(self, _bits: int) -> None:
        kernels.nvfp4_search.choose(self.values, self.weights, self.largest_scale, self.scales)
        self.loss = Loss(*kernels.nvfp4_search.round_codes(self.sub_blocks, self.scales, self.codes, self.blocks))

    def _fit_affine(self, bits: int, ceiling: float) -> None:
        limits = np.float32((1 << bits) - 1), np.float32(ceiling)
        kernels.fitting.affine(self.values, self.weights, *limits, TRIMS, self.scales, self.offsets)

    def _finish_small_blocks(self, bits: int, lowest: int, *heads: Array) -> None:
        for index, numbers in enumerate(heads):
            kernels.blocks.write_halves(numbers, 2 * index, self.blocks)
        self._round(bits, lowest, halves=slice(0, 2 * len(heads)))
        if bits == 5:
            kernels.blocks.gather_fifth_bits(self.codes.view(np.uint64), 2 * len(heads), self.blocks)

    def _round(self, bits: int, lowest: int, halves: slice) -> None:
        """`halves` is where a block has its fp16 numbers, which must be finite."""
        if reaches(self.blocks[:, halves].view(np.uint16), INFINITY_BITS["F16"]):
            raise OutOfRangeError
        limits = np.float32(lowest), np.float32(lowest + (1 << bits) - 1)
        self.loss = Loss(*kernels.tiles.round_codes(self.sub_blocks, self.scales, self.offsets, *limits, self.codes))
