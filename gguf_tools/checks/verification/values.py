"""Reads the values of a source's weights and of a file's, with none of the writer's code."""

from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import prod
from typing import NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.bands import Band, Load, Span, load_floats
from gguf_tools.checks.verification.block_types import load_blocks
from gguf_tools.checks.verification.grids import E4M3, Grid, read_tile
from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Header, PlacedTensor
from gguf_tools.storage import FLOATS, Array, Reader, StoredTensor
from gguf_tools.weights import Matrix, Piece, StoredPlane, Weight, matrix_count
from gguf_tools.weights.floats import Plain

BAND_VALUES = 1 << 19  # read at a time
ONE = np.float32(1)

Tile = Callable[[Reader, range, range], Array]  # some rows and columns, in F32


class Decoded(NamedTuple):
    """A plane that is decoded here. To the families and to `Weight`'s operations, it is plain F32."""

    tile: Tile
    shape: tuple[int, int]
    scheme: str  # the ggml type with the same codes, or else INT4, INT8 or FP8
    load: Load | None = None  # a faster way to whole rows
    tensors: tuple[StoredTensor, ...] = ()  # as in a `Span`
    sideways: bool = False

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return np.ascontiguousarray(self.tile(reader, range(start, stop), range(self.shape[1])))

    def weight(self, name: str, global_scale: float | None = None) -> Weight:
        return Weight(self.shape, (Piece.whole(Matrix(name, self.shape, Plain("F32"), (self,), global_scale)),))


def decoded(matrix: Matrix) -> Decoded | None:
    """None if it is computed from others, or in a scheme that only the writer reads."""
    plane = matrix.planes[0]
    if isinstance(plane, StoredPlane) and isinstance(matrix.encoding, Plain) and not plane.sideways:
        return None if matrix.column_scales else _floats(plane.tensor)
    return plane if isinstance(plane, Decoded) else None


def _floats(tensor: StoredTensor) -> Decoded:
    return Decoded(Grid(tensor).tile, (tensor.shape[0], tensor.shape[1]), tensor.dtype, load_floats(tensor), (tensor,))


class Values:
    """A weight as one run of numbers, with every scale applied."""

    def __init__(self, weight: Weight, reader: Reader) -> None:
        self.pieces, self.reader = weight.pieces, reader
        self.starts = [0, *accumulate(piece.height * piece.width for piece in weight.pieces)]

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
        piece, first, size = self.pieces[index], start - self.starts[index], stop - start
        plane = decoded(piece.matrix)
        is_whole_rows = stop <= self.starts[index + 1] and width == piece.width
        is_as_stored = not piece.transposed and isinstance(piece.rows, range) and _is_all(piece.columns, piece.matrix)
        if plane and plane.load and is_whole_rows and is_as_stored and first % width == 0:
            top = piece.rows[first // width]
            return Span(
                plane.load, range(top, top + size // width), np.float32(piece.scale), plane.scheme, plane.tensors
            )
        values = self.read(start, stop).reshape(-1, width)
        band = Band(lambda row, _, out: np.copyto(out, values[row : row + len(out)]))
        return Span(lambda *_: band, range(len(values)), ONE)

    def _rows(self, piece: Piece, start: int, stop: int) -> Array:
        plane = decoded(piece.matrix)
        if plane is None:
            with self.reader.frame():
                return np.concatenate(
                    [rows.copy() for rows in piece.read_values(self.reader, start, stop, piece.scale)]
                )

        def stored(down: range, across: range) -> Array:
            if plane.load and _is_all(across, piece.matrix):
                return _loaded(plane.load, len(across), self.reader, down, across)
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


def _is_all(columns: range | Array, matrix: Matrix) -> bool:
    return isinstance(columns, range) and len(columns) == matrix.shape[1]


def _loaded(load: Load, width: int, reader: Reader, rows: range, columns: range) -> Array:
    values = np.empty((len(rows), width), np.float32)
    with reader.frame():
        load(reader, rows).decode(0, ONE, values)
    return values[:, columns.start : columns.stop]


def _gather(tile: Callable[[range, range], Array], rows: Array, columns: range | Array) -> Array:
    """Scattered rows are read one neighbourhood at a time."""
    values = np.empty((len(rows), len(columns)), np.float32)
    across = columns if isinstance(columns, range) else range(columns.min(), columns.max() + 1)
    neighbourhoods = rows // max(1, BAND_VALUES // len(across))
    for neighbourhood in np.unique(neighbourhoods):
        near = neighbourhoods == neighbourhood
        down = range(rows[near].min(), rows[near].max() + 1)
        taken = tile(down, across).take(rows[near] - down.start, 0)
        values[near] = taken if isinstance(columns, range) else taken.take(columns - across.start, 1)
    return values


def file_weights(header: Header) -> dict[str, Weight]:
    """Side tensors are still weights of their own."""
    return {name: _weight(tensor) for name, tensor in header.tensors.items()}


def _weight(tensor: PlacedTensor) -> Weight:
    """With a piece for each expert."""
    count = matrix_count(tensor.shape)
    rows, width = prod(tensor.shape[:-1]) // count, tensor.shape[-1]
    stored = tensor.stored.reshape(count, rows, tensor.stored.shape[-1])

    def plane(matrix: StoredTensor) -> Decoded:
        if matrix.dtype in FLOATS:
            return _floats(matrix)
        load = load_blocks(matrix, tensor.type)
        tile = partial(_loaded, load, width) if load else partial(_dequantize, matrix, tensor.type)
        return Decoded(tile, (rows, width), tensor.type.name, load, (matrix,))

    return Weight(tensor.shape, tuple(plane(stored.at(index)).weight(tensor.name).pieces[0] for index in range(count)))


def _dequantize(matrix: StoredTensor, kind: ggml.TensorType, reader: Reader, rows: range, columns: range) -> Array:
    data = read_tile(matrix, reader, rows, range(matrix.shape[1]))
    if kind.name == "I32":
        return data.view("<i4")[:, columns.start : columns.stop].astype(np.float32)
    try:
        values = E4M3.take(data) if kind == ggml.F8_E4M3 else gguf.dequantize(data, gguf.GGMLQuantizationType(kind.id))
    except NotImplementedError:
        raise UnsupportedError(
            f"{matrix.name}: is {kind}, which the gguf package cannot decode. Verify the file that it was made from."
        ) from None
    return values.reshape(len(rows), -1)[:, columns.start : columns.stop]
