"""The matrices of a source and of a file, as planes that are decoded with none of the writer's code."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.bands import ONE, Load
from gguf_tools.checks.verification.block_types import load_blocks
from gguf_tools.checks.verification.formula import Formula
from gguf_tools.checks.verification.grids import E4M3, Grid, read_rows
from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Header, PlacedTensor
from gguf_tools.storage import FLOATS, Array, Reader, StoredTensor
from gguf_tools.weights import Matrix, Piece, StoredPlane, Weight, matrix_count
from gguf_tools.weights.floats import Plain

Tile = Callable[[Reader, range, range], Array]  # some rows and columns, in F32


class Decoded(NamedTuple):
    """A plane that is decoded here. To the families and to `Weight`'s operations, it is plain F32."""

    tile: Tile
    shape: tuple[int, int]
    scheme: str  # as in a `Formula`
    load: Load | None = None  # a faster way to whole rows
    tensors: tuple[StoredTensor, ...] = ()  # as in a `Span`
    formula: Formula | None = None  # of a source
    sideways: bool = False

    @classmethod
    def of(cls, formula: Formula, shape: tuple[int, int]) -> "Decoded":
        load, tensors = formula.load(shape[1]), formula.usual_tensors
        return cls(formula.tile, shape, formula.scheme, load, tensors, formula, formula.codes.sideways)

    def read(self, reader: Reader, start: int, stop: int) -> Array:
        return np.ascontiguousarray(self.tile(reader, range(start, stop), range(self.shape[1])))

    def weight(self, name: str, global_scale: float | None = None) -> Weight:
        return Weight(self.shape, (Piece.whole(Matrix(name, self.shape, Plain("F32"), (self,), global_scale)),))


def decoded(matrix: Matrix) -> Decoded | None:
    """None if it is computed from others, or in a scheme that only the writer reads."""
    plane = matrix.planes[0]
    if isinstance(plane, StoredPlane) and isinstance(matrix.encoding, Plain):
        return None if matrix.column_scales else _floats(plane.tensor, plane.sideways)
    return plane if isinstance(plane, Decoded) else None


def _floats(tensor: StoredTensor, sideways: bool = False) -> Decoded:
    grid = Grid(tensor, sideways=sideways)
    return Decoded.of(Formula(tensor.dtype, grid), (grid.shape[0], grid.shape[1]))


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
        tile = partial(loaded_tile, load, width) if load else partial(_dequantize, matrix, tensor.type)
        return Decoded(tile, (rows, width), tensor.type.name, load, (matrix,))

    return Weight(tensor.shape, tuple(plane(stored.at(index)).weight(tensor.name).pieces[0] for index in range(count)))


def _dequantize(matrix: StoredTensor, kind: ggml.TensorType, reader: Reader, rows: range, columns: range) -> Array:
    with reader.frame():
        data = read_rows(matrix, reader, rows).copy()
    if kind.name == "I32":
        return data.view("<i4")[:, columns.start : columns.stop].astype(np.float32)
    try:
        values = E4M3.take(data) if kind == ggml.F8_E4M3 else gguf.dequantize(data, gguf.GGMLQuantizationType(kind.id))
    except NotImplementedError:
        raise UnsupportedError(
            f"{matrix.name}: is {kind}, which the gguf package cannot decode. Verify the file that it was made from."
        ) from None
    return values.reshape(len(rows), -1)[:, columns.start : columns.stop]


def loaded_tile(load: Load, width: int, reader: Reader, rows: range, columns: range) -> Array:
    values = np.empty((len(rows), width), np.float32)
    with reader.frame():
        load(reader, rows).decode(0, ONE, values)
    return values[:, columns.start : columns.stop]
