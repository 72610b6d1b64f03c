"""Where every byte goes: into which file of a split, at which offset, and in which chunk of work."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gguf_tools.errors import OptionError
from gguf_tools.ggml import F8_E4M3
from gguf_tools.gguf_file import ALIGNMENT, Metadata, pack_header, padded
from gguf_tools.limits import SHARDS
from gguf_tools.options import Writing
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


def lay_out(metadata: Metadata, tensors: Sequence[PlannedTensor], writing: Writing) -> tuple[Layout, ...]:
    """A tensor is never cut, so one that is larger than the limit has a file to itself."""
    is_limited = writing.split_max_size or writing.split_max_tensors or not writing.tensor_first_split
    groups = _deal(metadata, tensors, writing) if is_limited else [list(tensors)]
    if len(groups) == 1:
        return (Layout(metadata, tensors),)
    if len(groups) > SHARDS:
        raise OptionError(f"The split: would have over {SHARDS:,} files. Raise its limits.")
    return tuple(
        Layout((metadata if number == 0 else {}) | _split_keys(number, len(groups), len(tensors)), group)
        for number, group in enumerate(groups)
    )


def split_paths(path: Path, count: int) -> tuple[Path, ...]:
    if count == 1:
        return (path,)
    stem = path.name.removesuffix(".gguf")
    return tuple(path.parent / f"{stem}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1))


def _deal(metadata: Metadata, tensors: Sequence[PlannedTensor], writing: Writing) -> list[list[PlannedTensor]]:
    own_keys = _split_keys(0, 0, 0)
    bare, size = (len(pack_header(keys, [])) + ALIGNMENT for keys in (own_keys, metadata | own_keys))
    groups: list[list[PlannedTensor]] = [[]]
    for tensor in tensors:
        needed = _entry_bytes(tensor) + padded(tensor.entry.nbytes)
        full = 0 < writing.split_max_tensors <= len(groups[-1]) or 0 < writing.split_max_size < size + needed
        if full or (len(groups) == 1 and not writing.tensor_first_split):
            groups.append([])
            size = bare
        groups[-1].append(tensor)
        size += needed
    return groups


def _entry_bytes(tensor: PlannedTensor) -> int:
    """In the header: the name and its length, the rank and the sides, the type and the offset."""
    return 8 + len(tensor.name.encode()) + 4 + 8 * len(tensor.entry.shape) + 4 + 8


def _split_keys(number: int, count: int, tensors: int) -> Metadata:
    return {"split.no": np.uint16(number), "split.count": np.uint16(count), "split.tensors.count": np.int32(tensors)}
