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
with np.errstate(invalid="ignore"):  # a table is faster than numpy's conversion
    HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
TABLES = {"F8_E4M3": E4M3, "F8_E8M0": E8M0}
WORTH_A_KERNEL = 1024
SHORT_ROW, SLAB_BYTES = 16 << 10, 1 << 19  # such a row is read whole in less time than a part of it by itself

Rows = range | Array  # which lie near each other


class Packing(NamedTuple):
    """Several items in each stored word, from its low bits up."""

    axis: int
    bits: int
    order: Sequence[int] | None = None  # for each item, its place in the word
    addend: int = 0  # to each word

    def shifts(self, word_bytes: int) -> list[int]:
        return [self.bits * place for place in self.order or range(8 * word_bytes // self.bits)]

    def unpack(self, words: Array) -> Array:
        words = words.view(f"u{words.itemsize}")
        words = words + words.dtype.type(self.addend)
        mask = (1 << self.bits) - 1
        items = np.stack([(words >> shift) & mask for shift in self.shifts(words.itemsize)], self.axis + 1)
        return items.reshape(-1, words.shape[1]) if self.axis == 0 else items.reshape(len(words), -1)


class Grid(NamedTuple):
    tensor: StoredTensor  # two-dimensional
    cell: tuple[int, int] = (1, 1)  # the rows and columns of the matrix that share an item
    packing: Packing | None = None
    table: Array | None = None  # the value of each item, if its dtype does not say
    groups: tuple[int, StoredTensor] | None = None  # an axis, and for each place along it, its item
    shard: int = 0  # if the cells begin anew after every so many rows
    sideways: bool = False  # the tensor is the transpose of what the other fields describe

    @property
    def shape(self) -> tuple[int, ...]:
        """In words."""
        return self.tensor.shape[::-1] if self.sideways else self.tensor.shape

    def turned(self) -> "Grid":
        """For the transpose of the matrix."""
        assert not self.shard
        packing = self.packing and self.packing._replace(axis=1 - self.packing.axis)
        groups = self.groups and (1 - self.groups[0], self.groups[1])
        return self._replace(cell=self.cell[::-1], packing=packing, groups=groups, sideways=not self.sideways)

    def words(self, reader: Reader, rows: Rows) -> Array:
        """Whole rows of them. Unless it is sideways, they are valid until the reader's frame ends."""
        if not self.sideways:
            return read_rows(self.tensor, reader, rows)
        extent = extent_of(rows)
        words = self._words(reader, extent, range(self.shape[1]))
        return words if isinstance(rows, range) else words.take(rows - extent.start, 0)

    def tile(self, reader: Reader, rows: Rows, columns: range) -> Array:
        """In F32, with an item for each value."""
        if self.cell == (1, 1) and isinstance(rows, range) and not (self.packing or self.groups or self.shard):
            return self._values(self._words(reader, rows, columns))
        places = numbers_of(rows), numbers_of(columns)
        wanted = [each // size for each, size in zip(places, self.cell, strict=True)]
        if self.shard:
            before, within = np.divmod(places[0], self.shard)
            wanted[0] = before * -(-self.shard // self.cell[0]) + within // self.cell[0]
        if self.groups:
            axis, groups = self.groups
            wanted[axis] = groups.load(reader).ravel()[places[axis]]
        per_word = [1, 1]
        if self.packing:
            per_word[self.packing.axis] = 8 * DTYPES[self.tensor.dtype].itemsize // self.packing.bits
        spans = [range(each.min() // per, each.max() // per + 1) for each, per in zip(wanted, per_word, strict=True)]

        items = self._words(reader, *spans)
        if self.packing:
            items = self.packing.unpack(items)
        values = self._values(items)
        for axis in 1, 0:
            taken = wanted[axis] - spans[axis].start * per_word[axis]
            if not np.array_equal(taken, np.arange(values.shape[axis])):
                values = values.take(taken, axis)
        return values

    def _words(self, reader: Reader, rows: range, columns: range) -> Array:
        words = np.empty((len(rows), len(columns)), DTYPES[self.tensor.dtype])
        if self.sideways:
            _fill(words.T, self.tensor, reader, columns, rows)
        else:
            _fill(words, self.tensor, reader, rows, columns)
        return words

    def _values(self, items: Array) -> Array:
        return as_floats(items, self.tensor.dtype) if self.table is None else look_up(self.table, items)


def numbers_of(rows: Rows) -> Array:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def extent_of(rows: Rows) -> range:
    return rows if isinstance(rows, range) else range(rows.min(), rows.max() + 1)


def read_rows(tensor: StoredTensor, reader: Reader, rows: Rows) -> Array:
    """Valid until the reader's frame ends."""
    extent = extent_of(rows)
    data = reader.array((len(extent), tensor.shape[1]), DTYPES[tensor.dtype])
    reader.fill(tensor.blob, tensor.offset + extent.start * data.strides[0], data.data)
    if isinstance(rows, range):
        return data
    return data.take(rows - extent.start, 0, reader.array((len(rows), tensor.shape[1]), data.dtype), mode="clip")


def _fill(tile: Array, tensor: StoredTensor, reader: Reader, rows: range, columns: range) -> None:
    width, size = tensor.shape[1], tile.itemsize
    read = range(width) if (width - len(columns)) * size < SHORT_ROW else columns
    step = max(1, SLAB_BYTES // (len(read) * size))
    for top in range(0, len(rows), step):
        with reader.frame():
            slab = reader.array((len(rows[top : top + step]), len(read)), tile.dtype)
            for row, run in enumerate([slab] if len(read) == width else slab, rows[top]):
                reader.fill(tensor.blob, tensor.offset + (row * width + read.start) * size, run.data)
            tile[top : top + step] = slab[:, columns.start - read.start :][:, : len(columns)]


def look_up(table: Array, items: Array) -> Array:
    if items.dtype not in (np.uint8, np.uint16) or items.size < WORTH_A_KERNEL:
        return np.asarray(table.take(items))
    values = np.empty(items.shape, np.float32)
    kernels.verify_decoding.look_up(table, items.reshape(-1), values.ravel())
    return values


def as_floats(items: Array, dtype: str) -> Array:
    if dtype in TABLES:
        return look_up(TABLES[dtype], items)
    if dtype == "F16":
        return look_up(HALVES, items.view(np.uint16))
    if dtype == "BF16":
        halves = np.zeros((*items.shape, 2), np.uint16)
        halves[..., 1] = items
        return halves.view(np.float32)[..., 0]
    return items.astype(np.float32, copy=False)
