"""A stored tensor as numbers spread over a matrix: its codes, its scales or its zero points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gguf_tools import kernels
from gguf_tools.storage import DTYPES, Array, Reader, StoredTensor


def _small_floats(exponent_bits: int, mantissa_bits: int) -> Array:
    """The value of every code, worked out from the format's definition."""
    code = np.arange(1 << (exponent_bits + mantissa_bits))
    exponent, fraction = code >> mantissa_bits, code % (1 << mantissa_bits) / (1 << mantissa_bits)
    bias = (1 << (exponent_bits - 1)) - 1
    magnitudes = (fraction + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


E2M1 = _small_floats(2, 1)
E4M3 = np.where(np.arange(256) % 128 == 127, np.nan, _small_floats(4, 3))
E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)
TABLES = {"F8_E4M3": E4M3, "F8_E8M0": E8M0}
WORTH_A_KERNEL = 1024


class Packing(NamedTuple):
    """Several items in each stored word, from its low bits up."""

    axis: int
    bits: int
    order: Sequence[int] | None = None  # for each item, its place in the word
    addend: int = 0  # to each word

    def unpack(self, words: Array) -> Array:
        words = words.view(f"u{words.itemsize}")
        words = words + words.dtype.type(self.addend)
        places = self.order or range(8 * words.itemsize // self.bits)
        items = np.stack([(words >> self.bits * place) & ((1 << self.bits) - 1) for place in places], self.axis + 1)
        return items.reshape(-1, words.shape[1]) if self.axis == 0 else items.reshape(len(words), -1)


class Grid(NamedTuple):
    tensor: StoredTensor  # two-dimensional
    cell: tuple[int, int] = (1, 1)  # the rows and columns of the matrix that share an item
    packing: Packing | None = None
    table: Array | None = None  # the value of each item, if its dtype does not say
    groups: tuple[int, StoredTensor] | None = None  # an axis, and for each place along it, its item
    shard: int = 0  # if the cells begin anew after every so many rows

    def tile(self, reader: Reader, rows: range, columns: range) -> Array:
        """In F32, with an item for each value."""
        if self.cell == (1, 1) and not (self.packing or self.groups or self.shard):
            return self._values(read_tile(self.tensor, reader, rows, columns))
        wanted = [
            np.arange(span.start, span.stop) // size for span, size in zip((rows, columns), self.cell, strict=True)
        ]
        if self.shard:
            before, within = np.divmod(np.arange(rows.start, rows.stop), self.shard)
            wanted[0] = before * -(-self.shard // self.cell[0]) + within // self.cell[0]
        if self.groups:
            axis, groups = self.groups
            wanted[axis] = groups.load(reader).ravel()[np.asarray((rows, columns)[axis])]
        per_word = [1, 1]
        if self.packing:
            per_word[self.packing.axis] = 8 * DTYPES[self.tensor.dtype].itemsize // self.packing.bits
        spans = [range(each.min() // per, each.max() // per + 1) for each, per in zip(wanted, per_word, strict=True)]

        items = read_tile(self.tensor, reader, *spans)
        if self.packing:
            items = self.packing.unpack(items)
        values = self._values(items)
        for axis in 1, 0:
            places = wanted[axis] - spans[axis].start * per_word[axis]
            if not np.array_equal(places, np.arange(values.shape[axis])):
                values = values.take(places, axis)
        return values

    def _values(self, items: Array) -> Array:
        return as_floats(items, self.tensor.dtype) if self.table is None else look_up(self.table, items)


def read_tile(tensor: StoredTensor, reader: Reader, rows: range, columns: range) -> Array:
    tile = np.empty((len(rows), len(columns)), DTYPES[tensor.dtype])
    width = tensor.shape[1]
    for row, run in enumerate([tile] if len(columns) == width else tile, rows.start):
        reader.fill(tensor.blob, tensor.offset + (row * width + columns.start) * tile.itemsize, run.data)
    return tile


def look_up(table: Array, items: Array) -> Array:
    if items.dtype != np.uint8 or items.size < WORTH_A_KERNEL:
        return np.asarray(table.take(items))
    values = np.empty(items.shape, np.float32)
    kernels.verify_decoding.look_up(table, items.ravel(), values.ravel())
    return values


def as_floats(items: Array, dtype: str) -> Array:
    if dtype in TABLES:
        return look_up(TABLES[dtype], items)
    if dtype == "BF16":
        halves = np.zeros((*items.shape, 2), np.uint16)
        halves[..., 1] = items
        return halves.view(np.float32)[..., 0]
    return items.astype(np.float32, copy=False)
