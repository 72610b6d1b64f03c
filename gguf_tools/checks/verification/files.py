"""A GGUF file's tensors as weights, decoded by the gguf package."""

from functools import partial
from math import prod

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.grids import E4M3, Grid, read_tile
from gguf_tools.checks.verification.lattices import CODES, Lattice
from gguf_tools.checks.verification.values import Decoded, Tile
from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Header, PlacedTensor
from gguf_tools.storage import FLOATS, Array, Reader, StoredTensor
from gguf_tools.weights import Weight
from gguf_tools.weights.weight import matrix_count


def file_weights(header: Header) -> dict[str, Weight]:
    """Side tensors are still weights of their own."""
    return {name: _weight(tensor) for name, tensor in header.tensors.items()}


def _weight(tensor: PlacedTensor) -> Weight:
    """With a piece for each expert."""
    count = matrix_count(tensor.shape)
    rows, width = prod(tensor.shape[:-1]) // count, tensor.shape[-1]
    stored = tensor.stored.reshape(count, rows, tensor.stored.shape[-1])

    def plane(matrix: StoredTensor) -> Decoded:
        tile: Tile = Grid(matrix).tile if matrix.dtype in FLOATS else partial(_dequantize, matrix, tensor.type)
        lattice = partial(_lattice, matrix, tensor.type) if tensor.type.name in CODES else None
        return Decoded(tile, (rows, width), tensor.type.name, lattice=lattice)

    return Weight(tensor.shape, tuple(plane(stored.at(index)).weight(tensor.name).pieces[0] for index in range(count)))


def _lattice(matrix: StoredTensor, kind: ggml.TensorType, reader: Reader, rows: range) -> Lattice:
    return Lattice.of(kind, read_tile(matrix, reader, rows, range(matrix.shape[1])))


def _dequantize(matrix: StoredTensor, kind: ggml.TensorType, reader: Reader, rows: range, columns: range) -> Array:
    data = read_tile(matrix, reader, rows, range(matrix.shape[1]))
    try:
        values = E4M3.take(data) if kind == ggml.F8_E4M3 else gguf.dequantize(data, gguf.GGMLQuantizationType(kind.id))
    except NotImplementedError:
        raise UnsupportedError(
            f"{matrix.name}: is {kind}, which the gguf package cannot decode. Verify the file that it was made from."
        ) from None
    if kind == ggml.NVFP4:  # ggml reads a NaN scale as zero, and its back ends disagree about a negative one
        scales = data.reshape(-1, kind.block_bytes)[:, :4].ravel()
        values = values.reshape(len(scales), -1)
        values[scales >= 0x7F] = np.nan
    return values.reshape(len(rows), -1)[:, columns.start : columns.stop]
