"""Where every byte of a file goes, cut into chunks of work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gguf_tools.ggml import F8_E4M3
from gguf_tools.gguf_file import Metadata, pack_header, padded
from gguf_tools.planning import PlannedTensor
from gguf_tools.weights import Piece

CHUNK_BYTES = 2 << 20  # large enough to hide Python, and small enough to stay in cache between read and write
SIDEWAYS_CHUNK_BYTES = 16 << 20  # each such chunk reads a little of every stored row
HEAD_ROWS = 128  # rows are mostly reordered within a head, so a chunk should hold whole ones


class Chunk(NamedTuple):
    tensor: PlannedTensor
    piece: Piece
    start: int  # its rows of the piece
    stop: int
    offset: int
    padding: int  # zeros that follow it
    row: int  # of its first row, among all of the tensor's


class Layout:
    def __init__(self, metadata: Metadata, tensors: Sequence[PlannedTensor]) -> None:
        self.tensors = tensors
        self.header = pack_header(metadata, [tensor.entry for tensor in tensors])
        self.size = len(self.header) + sum(padded(tensor.entry.nbytes) for tensor in tensors)

    def chunks(self) -> Iterator[Chunk]:
        """In the file's order. They do not depend on the number of threads, and so neither do the bytes."""
        offset = len(self.header)
        for tensor in self.tensors:
            end, rows = offset + tensor.entry.nbytes, 0
            for piece in tensor.weight.pieces:
                row_bytes = tensor.type.bytes_for(piece.width)
                step = _rows_per_chunk(piece, row_bytes)
                for start in range(0, piece.height, step):
                    stop = min(start + step, piece.height)
                    after = offset + (stop - start) * row_bytes
                    padding = padded(end) - end if after == end else 0
                    yield Chunk(tensor, piece, start, stop, offset, padding, rows + start)
                    offset = after
                rows += piece.height
            assert offset == end, tensor.name
            offset = padded(end)


def _rows_per_chunk(piece: Piece, row_bytes: int) -> int:
    if piece.transposed:
        return max(1, SIDEWAYS_CHUNK_BYTES // (4 * piece.width))
    stored = piece.matrix.encoding.native_type or F8_E4M3
    row_bytes = max(row_bytes, stored.bytes_for(piece.matrix.shape[1]))
    if piece.matrix.planes[0].sideways:
        return max(1, SIDEWAYS_CHUNK_BYTES // row_bytes)
    rows = max(1, CHUNK_BYTES // row_bytes)
    if isinstance(piece.rows, range) or HEAD_ROWS * row_bytes > SIDEWAYS_CHUNK_BYTES:
        return rows
    return max(HEAD_ROWS, rows - rows % HEAD_ROWS)
