"""Encoders for the types of 2 to 6 bits, whose scales are searched for the least error."""

from collections.abc import Callable
from math import isfinite, lcm
from typing import Any

import numpy as np
from numpy import float32

from gguf_tools import ggml, kernels
from gguf_tools.encoders.layouts import LAYOUTS
from gguf_tools.encoders.trials import (
    GUIDED,
    HEAVY,
    Q6K,
    SEARCHES,
    WIDER,
    Affine,
    Fp4,
    Levels,
    Signed,
    Symmetric,
    Trials,
    WithMinimum,
)
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Loss, OutOfRangeError


def search(
    kind: ggml.TensorType, rows: Array, importance: Array | None, out: Array, reader: Reader, halvings: int = 0
) -> Loss:
    """Fills `out` with the rows' blocks. `importance` weighs the errors in each column. `halvings` are NVFP4's."""
    layout, blocks = LAYOUTS[kind.name], out.reshape(-1, kind.block_bytes)
    trials = (SEARCHES if importance is None else GUIDED)[kind.name]
    work = _Work(trials, rows.reshape(-1, layout.sub_block), importance, reader)
    loss = Loss(*work.search(halvings))
    if not isfinite(loss.error + loss.energy):  # for a value or a scale that is not
        raise OutOfRangeError
    kernels.blocks.write_fields(work.heads, layout.fields, blocks)
    codes = work.codes.reshape(len(blocks), -1)
    for start, run, bits, shift in layout.weaves:
        words = codes.view(f"u{min(run, 32) // 4}")  # the kernel takes four at a time
        kernels.blocks.weave(words, shift, bits, run // words.itemsize, start, blocks)
    if layout.fifth_bits:
        kernels.blocks.gather_fifth_bits(codes.view(np.uint64), layout.fifth_bits, blocks)
    return loss


class _Work:
    """The memory of one search, which `kernels.tiles` explains."""

    def __init__(self, trials: Trials, sub_blocks: Array, importance: Array | None, reader: Reader) -> None:
        (count, size), lanes = sub_blocks.shape, kernels.tiles.LANES
        padded = count + -count % lanes
        self.trials, self.sub_blocks, self.columns = trials, sub_blocks, importance
        self.importance = _tiles(importance, size, lanes, is_relative=not isinstance(trials, Signed))
        self.values, self.roots = reader.array((size, lanes), float32), reader.array((size, lanes), float32)
        self.pairs = reader.array((3, size // 2, lanes), np.int32)
        self.lines, self.heads = reader.array((3, padded), float32), reader.array((4, 2 * padded), np.uint8)
        self.codes = reader.array((count, size), np.uint8)

    def search(self, halvings: int) -> tuple[float, float]:
        """Fills `heads` and `codes`. Returns the sum of squared errors, and of squared values."""
        match self.trials:
            case Symmetric(levels, reaches, favour):
                self._run(kernels.fitting.symmetric, favour, *levels, reaches)
            case Signed(levels, reaches, tops, nudges, favour):
                self._run(kernels.k_quants.signed, favour, *levels, reaches, tops, nudges)
            case Affine(levels, trims):
                self._run(kernels.fitting.affine, 0, self.pairs, levels.highest, trims)
            case WithMinimum(levels, trims, most, nudges, favour):
                rest = float32(most), nudges, self.columns is not None or favour > 0
                self._run(kernels.k_quants.with_minimum, favour, self.pairs, levels.highest, trims, *rest)
                self._refine(levels, most, *WIDER[WithMinimum])
            case Q6K(levels, usual, count):
                self._run(kernels.k_quants.q6_k, 0, self.pairs, float32(usual), count)
                self._refine(levels, 127, *WIDER[Q6K])
            case Fp4(smallest_normal, fraction_bits, largest, reach, count):
                scales = float32(smallest_normal), fraction_bits, float32(largest / 2**halvings)
                self._run(kernels.fp4_search.choose, 0, *scales, float32(reach), count)
                return kernels.codes.fp4(self.sub_blocks, self.lines, self.codes)
        return self._round(levels)

    def _run(self, kernel: Callable[..., None], favour: float, *own: Any) -> None:
        kernel(self.sub_blocks, self.importance, float32(favour), self.values, self.roots, self.lines, self.heads, *own)

    def _refine(self, levels: Levels, *limits: int) -> None:
        if self.columns is not None and len(heavy := _heavy(self.columns, self.sub_blocks.shape[1])):
            memory = self.sub_blocks, self.columns, heavy, self.lines, self.heads
            kernels.refining.refine(*memory, levels.lowest, levels.highest, *limits)

    def _round(self, levels: Levels) -> tuple[float, float]:
        if len(levels.uneven):
            return kernels.codes.uneven(self.sub_blocks, self.lines, self.codes, levels.lowest, levels.uneven)
        return kernels.codes.even(self.sub_blocks, self.lines, self.codes, levels.lowest, levels.highest)


def _heavy(importance: Array, size: int) -> Array:
    """Their places in a row. At most one sub-block in `HEAVY` can be so."""
    sums = importance.reshape(-1, size).sum(axis=1, dtype=np.float64)
    return np.flatnonzero(sums > HEAVY * sums.mean())


def _tiles(importance: Array | None, size: int, lanes: int, *, is_relative: bool) -> Array:
    """Its roots, perhaps relative to each sub-block's largest, repeated until a row ends where a tile does."""
    if importance is None:
        return np.ones((1, size, lanes), float32)
    rows = np.tile(importance, lcm(len(importance), size * lanes) // len(importance))
    tiles = np.ascontiguousarray(rows.reshape(-1, lanes, size).swapaxes(1, 2), float32)
    return np.asarray(np.sqrt(tiles / tiles.max(axis=1, keepdims=True) if is_relative else tiles))
