"""A stored matrix with what training added to it. The sum is made as its rows are read, and never held whole."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gguf_tools import kernels
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.floats import Plain
from gguf_tools.weights.matrix import Matrix
from gguf_tools.weights.piece import CACHED_VALUES, Piece
from gguf_tools.weights.weight import Weight


class Pair(NamedTuple):
    """Its product is added to a matrix."""

    up: Weight  # [rows, rank], with the adapter's factor in it
    down: Weight  # [rank, columns]

    @property
    def shape(self) -> tuple[int, int]:
        return self.up.shape[0], self.down.shape[1]

    def transpose(self) -> "Pair":
        return Pair(self.down.transpose(), self.up.transpose())

    def add_to(self, values: Array, start: int, reader: Reader, share: float = 1.0) -> None:
        up, down = self.up.rows(range(start, start + len(values))).times(share).load(reader), self.down.load(reader)
        if spare := -len(down) % kernels.low_rank.STEP:
            up, down = np.pad(up, ((0, 0), (0, spare))), np.pad(down, ((0, spare), (0, 0)))
        kernels.low_rank.add_product(values, up, down)


@dataclass(frozen=True, eq=False)
class Update:
    """What one adapter does to one matrix, in the order of these fields."""

    share: float = 1.0  # of the difference that it makes
    replacement: Piece | None = None
    tokens: tuple[Array, Weight] | None = None  # some rows' numbers, and their new values
    pair: Pair | None = None
    lengths: Weight | None = None  # that DoRA gives the rows
    lengths_run_down: bool = False  # they are those of the columns
    _squares: list[Array] = field(default_factory=list, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def only_adds(self) -> bool:
        return not (self.replacement or self.tokens or self.lengths)

    def applied(self, base: Piece, values: Array, start: int, reader: Reader) -> Array:
        """`values` are the base's, and may be overwritten."""
        if self.replacement:
            values = _rows(self.replacement, start, start + len(values), reader)
        if self.tokens:
            numbers, rows = self.tokens
            if len(here := np.flatnonzero((numbers >= start) & (numbers < start + len(values)))):
                values[numbers[here] - start] = rows.rows(here).load(reader)
        if self.pair:
            self.pair.add_to(values, start, reader)
        if self.lengths and self.lengths_run_down:
            values *= self.lengths.load(reader) / np.sqrt(self._column_squares(base, reader))
        elif self.lengths:
            lengths = self.lengths.rows(range(start, start + len(values))).load(reader)
            values *= (lengths / np.sqrt(np.einsum("ij,ij->i", values, values)))[:, None]
        return values

    def _column_squares(self, base: Piece, reader: Reader) -> Array:
        """They take a pass of their own over the matrix, once."""
        with self._lock:
            if not self._squares:
                sums, step, unnormed = (
                    np.zeros(base.width),
                    CACHED_VALUES // base.width + 1,
                    replace(self, lengths=None),
                )
                for start in range(0, base.height, step):
                    with reader.frame():
                        values = _rows(base, start, min(start + step, base.height), reader)
                        sums += np.square(unnormed.applied(base, values, start, reader)).sum(axis=0)
                self._squares.append(sums.astype(np.float32))
        return self._squares[0]


@dataclass(frozen=True)
class Merged(Plain):
    """Its band is F32. The base's scales are all in it."""

    base: str = ""
    base_precision: str = ""

    @property
    def name(self) -> str:
        return f"{self.base} + adapter"

    @property
    def precision(self) -> str:
        return self.base_precision


class MergedPlane(NamedTuple):
    base: Piece
    updates: Sequence[Update]
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        values = _rows(self.base, start, stop, reader)
        before = values if all(update.only_adds for update in self.updates) else values.copy()
        with reader.frame(), np.errstate(all="ignore"):  # the encoding's check reports what is not finite
            for update in self.updates:
                if update.only_adds and update.pair:
                    update.pair.add_to(values, start, reader, update.share)
                elif len(self.updates) == 1 and update.share == 1:
                    values[:] = update.applied(self.base, before, start, reader)
                else:
                    values += update.share * (update.applied(self.base, before.copy(), start, reader) - before)
        return values


def merged(base: Piece, updates: Sequence[Update], like: Piece | None = None) -> Piece:
    """It has the name and the precision of `like`, if the base is not the checkpoint's own."""
    stored = (like or base).matrix
    encoding = Merged("F32", stored.encoding.name, stored.encoding.precision)
    return Piece.whole(Matrix(stored.name, (base.height, base.width), encoding, (MergedPlane(base, updates),)))


def updates_of(piece: Piece) -> Sequence[Update]:
    plane = piece.matrix.planes[0]
    return plane.updates if isinstance(plane, MergedPlane) else ()


def _rows(piece: Piece, start: int, stop: int, reader: Reader) -> Array:
    values, done = reader.array((stop - start, piece.width), np.float32), 0
    with reader.frame():
        for rows in piece.read_values(reader, start, stop, piece.scale):
            values[done : done + len(rows)] = rows
            done += len(rows)
    return values
