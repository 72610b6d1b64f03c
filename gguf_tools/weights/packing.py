"""Planes that turn the producers' ways of packing integers into the one that `Integers` has."""

from typing import NamedTuple

import numpy as np

from gguf_tools import kernels
from gguf_tools.errors import SourceError
from gguf_tools.storage import Array, Reader, StoredTensor
from gguf_tools.weights.integers import BLOCK
from gguf_tools.weights.matrix import Plane, StoredPlane


class PackedColumns(NamedTuple):
    """Words that hold neighbouring columns, from the low bits up."""

    words: StoredPlane

    @property
    def sideways(self) -> bool:
        return self.words.sideways

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return self.words.read(reader, start, stop).view(np.uint8)


class PackedRows(NamedTuple):
    """32-bit words that hold neighbouring rows."""

    words: StoredPlane
    shifts: tuple[int, ...]  # of each of a word's rows
    as_nibbles: bool = False  # two columns to a byte, as 4-bit codes are
    minus_one: bool = False  # one was taken from each item, and a zero borrowed from its neighbour

    @property
    def sideways(self) -> bool:
        return self.words.sideways

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        count = len(self.shifts)
        words = self.words.read(reader, start // count, -(-stop // count)).view(np.uint32)
        if self.minus_one:
            words += sum(1 << shift for shift in self.shifts)
        if self.as_nibbles:
            rows = reader.array((len(words) * count, words.shape[1] // 2), np.uint8)
            kernels.integers.spread_rows(words.view(np.uint64), np.array(self.shifts, np.uint64), rows)
        else:
            items = words[:, None] >> np.array(self.shifts, np.uint32)[:, None]
            rows = items.astype(np.uint8).reshape(-1, words.shape[1]) & ((1 << 32 // count) - 1)
        return rows[start % count :][: stop - start]


class SignedBytes(NamedTuple):
    """One item to a byte, in two's complement."""

    items: StoredPlane
    bits: int
    as_nibbles: bool = False
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        rows = self.items.read(reader, start, stop).view(np.uint8)
        rows += 1 << (self.bits - 1)
        if int(rows.max()) >> self.bits:
            raise SourceError(
                f"{self.items.tensor.name}: has values beyond the {self.bits} bits that config.json states. "
                "Use the config that belongs to these weights."
            )
        return rows[:, ::2] | (rows[:, 1::2] << 4) if self.as_nibbles else rows


class Filled(NamedTuple):
    """The same byte everywhere."""

    value: int
    width: int
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return np.full((stop - start, self.width), self.value, np.uint8)


class ColumnGroups(NamedTuple):
    """Each column's group: from a stored table, or else one group after another."""

    width: int
    groups: int
    size: int = 0
    table: StoredTensor | None = None
    sideways: bool = False

    def of_columns(self, reader: Reader, step: int = 1) -> Array:
        if self.table is None:
            return np.arange(0, self.width, step, dtype=np.uint32) // self.size
        # The table was checked in planning, but a kernel trusts it blindly and the file may have changed since.
        return self.table.load(reader)[::step].clip(0, self.groups - 1).astype(np.uint32)

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return np.broadcast_to(self.of_columns(reader), (stop - start, self.width))


class PerBlock(NamedTuple):
    """What is stored for each group, repeated for each of its blocks."""

    per_group: Plane
    groups: ColumnGroups
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return self.per_group.read(reader, start, stop).take(self.groups.of_columns(reader, BLOCK), axis=1)
