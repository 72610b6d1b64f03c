"""Encoders for the types of 2 to 6 bits, whose scales are searched for the least error."""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import isfinite, lcm
from typing import Any, NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.encoders.layouts import LAYOUTS
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Loss, OutOfRangeError
from gguf_tools.weights.nvfp4 import LARGEST_SCALE

LANES = 16  # the sub-blocks in a kernel's tile


def search(
    kind: ggml.TensorType, rows: Array, importance: Array | None, out: Array, reader: Reader, halvings: int = 0
) -> Loss:
    """Fills `out` with the rows' blocks. `importance` weighs the errors in each column. `halvings` are NVFP4's."""
    layout, blocks = LAYOUTS[kind.name], out.reshape(-1, kind.block_bytes)
    work = _Search(rows.reshape(-1, layout.sub_block), importance, reader, halvings)
    loss = Loss(*SEARCHES[kind.name](work))
    if not isfinite(loss.error + loss.energy):  # for a value or a scale that is not
        raise OutOfRangeError
    kernels.blocks.write_fields(work.heads, kind.block_values // layout.sub_block, layout.fields, blocks)
    words = work.codes.view(np.uint64).reshape(len(blocks), -1)
    for weave in layout.weaves:
        kernels.blocks.weave(words, *weave, blocks)
    if layout.fifth_bits:
        kernels.blocks.gather_fifth_bits(words, layout.fifth_bits, blocks)
    return loss


def _table(numbers: Any) -> Array:
    return np.array(list(numbers), np.float32)


class Levels(NamedTuple):
    """What codes stand for, before they are scaled."""

    lowest: np.float32
    highest: np.float32
    uneven: Array  # all of them, unless they are the whole numbers between

    @classmethod
    def between(cls, lowest: int, highest: int, uneven: tuple[int, ...] = ()) -> "Levels":
        return cls(np.float32(lowest), np.float32(highest), _table(uneven))


Sums = tuple[float, float]  # of squared errors, and of squared values


class _Search:
    """Each method fills `heads` and `codes`. The kernels explain the arguments."""

    def __init__(self, sub_blocks: Array, importance: Array | None, reader: Reader, halvings: int) -> None:
        count, size = sub_blocks.shape
        padded = count + -count % LANES
        self.sub_blocks, self.halvings, self.importance = sub_blocks, halvings, _tiles(importance, size)
        self.values, self.weights, self.pairs = reader.array((3, size, LANES), np.float32)
        self.lines, self.heads = reader.array((2, padded), np.float32), reader.array((4, padded), np.uint16)
        self.codes = reader.array((count, size), np.uint8)

    def symmetric(self, levels: Levels, reaches: Array, favour: float = 0) -> Sums:
        self._run(kernels.fitting.symmetric, favour, *levels, reaches)
        return self._round(levels)

    def affine(self, top: int, trims: Array) -> Sums:
        self._run(kernels.fitting.affine, 0, self.pairs, top, trims)
        return self._round(Levels.between(0, top))

    def with_minimum(self, top: int, trims: Array, most: int, nudges: Array, favour: float = 0) -> Sums:
        self._run(kernels.k_quants.with_minimum, favour, self.pairs, top, trims, np.float32(most), nudges)
        return self._round(Levels.between(0, top))

    def signed(self, levels: Levels, most: int, bias: int, usual: float, trials: Array, favour: float = 0) -> Sums:
        self._run(kernels.k_quants.signed, favour, *levels, np.float32(most), bias, np.float32(usual), trials)
        return self._round(levels)

    def fp4(self, smallest_normal: float, fraction_bits: int, largest: float, reach: float, trials: int) -> Sums:
        scales = np.float32(smallest_normal), fraction_bits, np.float32(largest / 2**self.halvings)
        self._run(kernels.fp4_search.choose, 0, *scales, np.float32(reach), trials)
        return kernels.fp4_search.round_codes(self.sub_blocks, self.lines, self.codes)

    def _run(self, kernel: Callable[..., None], favour: float, *own: Any) -> None:
        tile = self.importance, np.float32(favour), self.values, self.weights
        kernel(self.sub_blocks, *tile, self.lines, self.heads, *own)

    def _round(self, levels: Levels) -> Sums:
        return kernels.tiles.round_codes(self.sub_blocks, self.lines, *levels, self.codes)


def _tiles(importance: Array | None, size: int) -> Array:
    """As many as it takes for a row to end where a tile does."""
    if importance is None:
        return np.ones((1, size, LANES), np.float32)
    rows = np.tile(importance, lcm(len(importance), size * LANES) // len(importance))
    return np.ascontiguousarray(rows.reshape(-1, LANES, size).swapaxes(1, 2), np.float32)


IQ4 = Levels.between(-127, 113, gguf.quants.IQ4_NL.kvalues)
TRIMS = _table(product((0, -0.3, 0.3, 0.6), repeat=2))
NUDGES = _table(product((0, -1, 1), (-0.5, 0.5)))

# Each trial costs one pass over the values.
SEARCHES: dict[str, Callable[[_Search], Sums]] = {
    "Q2_K": partial(
        _Search.with_minimum, top=3, trims=_table(product((0, 0.2, 0.45), repeat=2)), most=15, nudges=NUDGES, favour=1
    ),
    "Q3_K": partial(
        _Search.signed,
        levels=Levels.between(-4, 3),
        most=31,
        bias=32,
        usual=29,
        favour=1,
        trials=_table([*((1, k) for k in range(-3, 5)), (-1.1, 0), (-1.2, 0), (-1.3, 0)]),
    ),
    "Q4_K": partial(_Search.with_minimum, top=15, trims=TRIMS, most=63, nudges=NUDGES),
    "Q5_K": partial(_Search.with_minimum, top=31, trims=TRIMS, most=63, nudges=NUDGES),
    "Q6_K": partial(
        _Search.signed,
        levels=Levels.between(-32, 31),
        most=127,
        bias=0,
        usual=120,
        trials=_table((1, k) for k in range(-2, 10)),
    ),
    "Q4_0": partial(
        _Search.symmetric, levels=Levels.between(-8, 7), reaches=_table(np.arange(-9, -6.4, 0.25)), favour=1
    ),
    "Q4_1": partial(_Search.affine, top=15, trims=TRIMS),
    "Q5_0": partial(_Search.symmetric, levels=Levels.between(-16, 15), reaches=_table(np.arange(-17, -13.4, 0.25))),
    "Q5_1": partial(_Search.affine, top=31, trims=TRIMS),
    "IQ4_NL": partial(
        _Search.symmetric, levels=IQ4, reaches=_table([*range(-139, -110, 4), *range(105, 126, 4)]), favour=1
    ),
    "IQ4_XS": partial(
        _Search.signed,
        levels=IQ4,
        most=31,
        bias=32,
        usual=30,
        favour=1,
        trials=_table([*((1, k) for k in range(-2, 4)), *((-1.12, k) for k in range(-2, 2))]),
    ),
    "MXFP4": partial(_Search.fp4, smallest_normal=2.0**-126, fraction_bits=0, largest=2.0**64, reach=8, trials=2),
    "NVFP4": partial(_Search.fp4, smallest_normal=2.0**-6, fraction_bits=3, largest=LARGEST_SCALE, reach=7, trials=9),
}
