"""Cuts the work into chunks: some rows of the source, and every place in the files that is made from them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gguf_tools.ggml import F8_E4M3
from gguf_tools.output.layout import Layout
from gguf_tools.planning import PlannedTensor
from gguf_tools.weights import Piece

CHUNK_BYTES = 2 << 20  # large enough to hide Python, and small enough to stay in cache between read and write
SIDEWAYS_CHUNK_BYTES = 16 << 20  # each such chunk reads a little of every stored row
HEAD_ROWS = 128  # rows are mostly reordered within a head, so a chunk should hold whole ones


class Place(NamedTuple):
    file: int
    offset: int  # of the whole tensor


class Form(NamedTuple):
    """One way of storing a weight, and the files that have it so."""

    tensor: PlannedTensor
    places: list[Place]


class Chunk(NamedTuple):
    forms: Sequence[Form]
    piece: Piece
    start: int  # its rows of the piece
    stop: int
    row: int  # of its first row, among all of the weight's
    before: int  # how many of the weight's values come first

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.piece.width

    @property
    def is_last(self) -> bool:
        return self.before + self.size == self.forms[0].tensor.weight.size


def chunks(layouts: Sequence[Layout]) -> Iterator[Chunk]:
    """In the first file's order. They do not depend on the number of threads, and no byte depends on them."""
    for forms in _by_weight(layouts):
        rows = before = 0
        for piece in forms[0].tensor.weight.pieces:
            step = _rows_per_chunk(piece, sum(form.tensor.type.bytes_for(piece.width) for form in forms))
            for start in range(0, piece.height, step):
                stop = min(start + step, piece.height)
                yield Chunk(forms, piece, start, stop, rows + start, before + start * piece.width)
            rows, before = rows + piece.height, before + piece.height * piece.width
        assert before == forms[0].tensor.weight.size, forms[0].tensor.name


def _by_weight(layouts: Sequence[Layout]) -> list[list[Form]]:
    weights: dict[Hashable, dict[Hashable, Form]] = {}
    for file, layout in enumerate(layouts):
        for tensor, offset in layout.offsets():
            forms = weights.setdefault((tensor.name, tensor.weight), {})
            forms.setdefault(_recipe(tensor), Form(tensor, [])).places.append(Place(file, offset))
    return [list(forms.values()) for forms in weights.values()]


def _recipe(tensor: PlannedTensor) -> Hashable:
    """All that decides a weight's bytes."""
    importance = tensor.importance and (tensor.importance.blob.label, tensor.importance.offset)
    return tensor.type, tensor.method, tensor.new_scales, tensor.quantizer, importance


def _rows_per_chunk(piece: Piece, row_bytes: int) -> int:
    if piece.transposed:
        return max(1, SIDEWAYS_CHUNK_BYTES // max(row_bytes, 4 * piece.width))
    stored = piece.matrix.encoding.native_type or F8_E4M3
    row_bytes = max(row_bytes, stored.bytes_for(piece.matrix.shape[1]))
    if piece.matrix.planes[0].sideways:
        return max(1, SIDEWAYS_CHUNK_BYTES // row_bytes)
    rows = max(1, CHUNK_BYTES // row_bytes)
    if isinstance(piece.rows, range) or HEAD_ROWS * row_bytes > SIDEWAYS_CHUNK_BYTES:
        return rows
    return max(HEAD_ROWS, rows - rows % HEAD_ROWS)
