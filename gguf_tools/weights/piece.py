"""Part of a stored matrix, seen through a selection of rows and columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import Band
from gguf_tools.weights.matrix import Matrix

Index = range | Array  # a range always has step 1

CACHED_VALUES = 1 << 17  # decoded at a time, so that they are encoded before they leave the cache
SKIPPED_ROWS = 64  # a longer gap between wanted rows starts a new read


class Piece(NamedTuple):
    """`rows` and `columns` index the stored matrix, so a value always finds its scales. Transposing comes last."""

    matrix: Matrix
    rows: Index
    columns: Index
    transposed: bool = False
    factor: float = 1.0
    was_multiplied: bool = False  # even if only by 1

    @classmethod
    def whole(cls, matrix: Matrix) -> "Piece":
        return cls(matrix, range(matrix.shape[0]), range(matrix.shape[1]))

    @property
    def height(self) -> int:
        return len(self.columns if self.transposed else self.rows)

    @property
    def width(self) -> int:
        return len(self.rows if self.transposed else self.columns)

    @property
    def scale(self) -> float:
        """All that multiplies every value."""
        global_scale = self.matrix.global_scale
        return self.factor if global_scale is None else self.factor * global_scale

    @property
    def keeps_codes(self) -> bool:
        """Whether its rows are made of whole groups of stored codes."""
        if self.transposed or self.matrix.column_scales:
            return False
        width = self.matrix.shape[1]
        return _is_all(self.columns, width) or _as_spans(self.columns, width)[0] % self.matrix.encoding.group == 0

    def take_rows(self, index: Index) -> "Piece":
        if self.transposed:
            return self._replace(columns=_compose(self.columns, index))
        return self._replace(rows=_compose(self.rows, index))

    def take_columns(self, index: Index) -> "Piece":
        if self.transposed:
            return self._replace(rows=_compose(self.rows, index))
        return self._replace(columns=_compose(self.columns, index))

    def transpose(self) -> "Piece":
        if not self.transposed and _is_all(self.rows, self.matrix.shape[0]) and (turned := self.matrix.turned()):
            return self._replace(matrix=turned, rows=self.columns, columns=self.rows)
        return self._replace(transposed=not self.transposed)

    def read_codes(self, reader: Reader, start: int, stop: int, plane: int | None = None) -> Band:
        """Some rows, still encoded. Only if `keeps_codes`."""
        band = self._read_rows(reader, self.rows[start:stop], plane)
        if _is_all(self.columns, self.matrix.shape[1]):
            return band
        size, spans = _as_spans(self.columns, self.matrix.shape[1])
        count = self.matrix.shape[1] // size
        return tuple(
            _take(part.reshape(len(part), count, -1), spans, 1, reader).reshape(len(part), -1) for part in band
        )

    def read_values(self, reader: Reader, start: int, stop: int, scale: float) -> Iterator[Array]:
        """Some rows in F32 times `scale`, a few at a time. Each array is valid until the next is asked for."""
        if not self.transposed:
            yield from self._decode(reader, self.rows[start:stop], self.columns, scale)
            return
        values = reader.array((stop - start, self.width), np.float32)
        step = max(1, 8 * CACHED_VALUES // self.matrix.shape[1])
        done = 0
        for top in range(0, self.width, step):
            with reader.frame():
                for rows in self._decode(reader, self.rows[top : top + step], self.columns[start:stop], scale):
                    values[:, done : done + len(rows)] = rows.T
                    done += len(rows)
        yield values

    def _decode(self, reader: Reader, rows: Index, columns: Index, scale: float) -> Iterator[Array]:
        matrix, width = self.matrix, self.matrix.shape[1]
        band = self._read_rows(reader, rows)
        column_scales = matrix.read_column_scales(reader)
        step = min(len(rows), max(1, CACHED_VALUES // width))
        decoded = reader.array((step, width), np.float32)
        size, spans = (0, None) if _is_all(columns, width) else _as_spans(columns, width)
        for top in range(0, len(rows), step):
            values = decoded[: len(rows) - top]
            matrix.decode(tuple([part[top : top + step] for part in band]), scale, values)
            if column_scales is not None:
                values *= column_scales
            if spans is not None:
                values = values.reshape(len(values), -1, size).take(spans, axis=1).reshape(len(values), -1)
            yield values

    def _read_rows(self, reader: Reader, rows: Index, plane: int | None = None) -> Band:
        if isinstance(rows, range):
            return self.matrix.read(reader, rows.start, rows.stop, plane)
        wanted = np.sort(rows)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > SKIPPED_ROWS) + 1)
        bands = [self.matrix.read(reader, int(run[0]), int(run[-1]) + 1, plane) for run in runs]
        band = bands[0] if len(bands) == 1 else tuple(map(np.concatenate, zip(*bands, strict=True)))
        places = np.searchsorted(np.concatenate([np.arange(run[0], run[-1] + 1) for run in runs]), rows)
        return tuple(_take(part, places, 0, reader) for part in band)


def _as_spans(columns: Index, width: int) -> tuple[int, Array]:
    """The widest equal spans of a row that the columns consist of, and their numbers. Wide ones are moved faster."""
    index = as_array(columns)
    starts = np.flatnonzero(np.diff(index, prepend=-2) != 1)
    size = int(np.gcd.reduce(np.concatenate([starts, index[starts], [len(index), width]])))
    return size, index[::size] // size


def as_array(index: Index) -> Array:
    return np.arange(index.start, index.stop) if isinstance(index, range) else index


def _is_all(index: Index, length: int) -> bool:
    return isinstance(index, range) and len(index) == length


def _compose(outer: Index, inner: Index) -> Index:
    if isinstance(inner, range):
        return outer[inner.start : inner.stop]
    if isinstance(outer, range):
        return inner + outer.start if outer.start else inner
    return np.asarray(outer[inner])


def _take(array: Array, index: Array, axis: int, reader: Reader) -> Array:
    shape = *array.shape[:axis], len(index), *array.shape[axis + 1 :]
    is_one_row_repeated = not array.flags.contiguous and not array.strides[0]  # as the groups of columns are
    if axis == 0 and is_one_row_repeated:
        return np.broadcast_to(array[:1], shape)
    return array.take(index, axis, reader.array(shape, array.dtype), mode="clip")  # the default mode would copy twice
