"""Reads the values of a weight, whatever its pieces and their orders of rows and columns."""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from gguf_tools.checks.verification.bands import ONE, Band, Load, Span, of_values
from gguf_tools.checks.verification.grids import Rows, extent_of, numbers_of
from gguf_tools.checks.verification.planes import decoded, loaded_tile
from gguf_tools.storage import Array, Reader, StoredTensor
from gguf_tools.weights import Piece, Weight

BAND_VALUES = 1 << 19  # read at a time
SIDEWAYS_BANDS = 32  # read at once from a tensor that is stored sideways, since each read passes over all of it
SPREAD = 4  # rows in another order are read with those between them, up to so many times as much


class Values:
    """A weight as one run of numbers, with every scale applied."""

    def __init__(self, weight: Weight, reader: Reader) -> None:
        self.pieces, self.reader = weight.pieces, reader
        self.starts = [0, *accumulate(piece.height * piece.width for piece in weight.pieces)]
        self._current: _Bands | None = None

    def piece_at(self, position: int) -> Piece:
        return self.pieces[bisect_right(self.starts, position) - 1]

    def read(self, start: int, stop: int) -> Array:
        parts = []
        while start < stop:
            index = bisect_right(self.starts, start) - 1
            piece, first = self.pieces[index], start - self.starts[index]
            count = min(stop, self.starts[index + 1]) - start
            rows = self._rows(piece, first // piece.width, -(-(first + count) // piece.width))
            parts.append(rows.ravel()[first % piece.width :][:count])
            start += count
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def span(self, start: int, stop: int, width: int) -> Span:
        """As rows of this width."""
        index = bisect_right(self.starts, start) - 1
        piece, (top, rest) = self.pieces[index], divmod(start - self.starts[index], width)
        is_whole_rows = stop <= self.starts[index + 1] and width == piece.width and not rest
        if self._current is None or self._current.piece is not piece:
            self._current = _Bands(piece)
        if is_whole_rows and (span := self._current.span(range(top, top + (stop - start) // width), self.reader)):
            return span
        values = self.read(start, stop).reshape(-1, width)
        return Span(lambda *_: of_values(values), range(len(values)), ONE)

    def _rows(self, piece: Piece, start: int, stop: int) -> Array:
        plane = decoded(piece.matrix)
        if plane is None:
            with self.reader.frame():
                return np.concatenate(
                    [rows.copy() for rows in piece.read_values(self.reader, start, stop, piece.scale)]
                )

        def stored(down: range, across: range) -> Array:
            if plane.load and _is_all(across, plane.shape[1]):
                return loaded_tile(plane.load, len(across), self.reader, down, across)
            return plane.tile(self.reader, down, across)

        def tile(down: range, across: range) -> Array:
            return stored(across, down).T if piece.transposed else stored(down, across)

        down, across = (piece.columns, piece.rows) if piece.transposed else (piece.rows, piece.columns)
        down = down[start:stop]
        if isinstance(down, range) and isinstance(across, range):
            values = tile(down, across)
        else:
            values = _gather(tile, np.asarray(down), across)
        return values if piece.scale == 1 else values * np.float32(piece.scale)


class _Bands:
    """A piece's rows as kernels decode them, where they can."""

    def __init__(self, piece: Piece) -> None:
        self.piece, plane = piece, decoded(piece.matrix)
        self._load: Load | None = None
        self._tensors: tuple[StoredTensor, ...] = ()
        self._ahead: tuple[range, Band] | None = None
        if plane is None:
            return
        if piece.transposed:
            self._rows, columns, self._width = piece.columns, piece.rows, plane.shape[0]
            self._load = plane.formula.load_turned(self._width) if plane.formula else None
        else:
            self._rows, columns, self._width = piece.rows, piece.columns, plane.shape[1]
            self._load, self._tensors = plane.load, plane.tensors
        if self._load and not _is_all(columns, self._width):
            self._load, self._tensors = partial(_some_columns, self._load, self._width, columns), ()
        self._scheme, self._is_sideways = plane.scheme, plane.sideways != piece.transposed

    def span(self, rows: range, reader: Reader) -> Span | None:
        if self._load is None:
            return None
        factor = np.float32(self.piece.scale)
        if not self._is_sideways:
            stored = self._stored(rows)
            return None if stored is None else Span(self._load, stored, factor, self._scheme, self._tensors)
        if not (self._ahead and rows.start in self._ahead[0] and rows[-1] in self._ahead[0]):
            self._ahead = None  # frees it before the next is read
            ahead = range(rows.start, len(self._rows))[: SIDEWAYS_BANDS * len(rows)]
            if (stored := self._stored(ahead)) is None:
                return None
            self._ahead = ahead, self._load(reader, stored)
        band = self._ahead[1].after(rows.start - self._ahead[0].start)
        return Span(lambda *_: band, rows, factor)

    def _stored(self, rows: range) -> Rows | None:
        """None if they lie too far apart."""
        stored = self._rows[rows.start : rows.stop]
        return stored if len(extent_of(stored)) <= SPREAD * max(len(rows), BAND_VALUES // self._width) else None


def _is_all(columns: Rows, width: int) -> bool:
    return isinstance(columns, range) and len(columns) == width


def _some_columns(load: Load, width: int, columns: Rows, reader: Reader, rows: Rows) -> Band:
    band, wanted = load(reader, rows), numbers_of(columns)

    def decode(row: int, factor: np.float32, out: Array) -> None:
        band.decode(row, factor, whole := np.empty((len(out), width), np.float32))
        whole.take(wanted, 1, out, mode="clip")

    return Band(decode)


def _gather(tile: Callable[[range, range], Array], rows: Array, columns: Rows) -> Array:
    """Scattered rows are read one neighbourhood at a time."""
    values = np.empty((len(rows), len(columns)), np.float32)
    across = extent_of(columns)
    neighbourhoods = rows // max(1, BAND_VALUES // len(across))
    for neighbourhood in np.unique(neighbourhoods):
        near = neighbourhoods == neighbourhood
        down = extent_of(rows[near])
        taken = tile(down, across).take(rows[near] - down.start, 0)
        values[near] = taken if isinstance(columns, range) else taken.take(columns - across.start, 1)
    return values
