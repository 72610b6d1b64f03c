"""Makes one chunk's bytes in each of its forms, from one read and one decoding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml
from gguf_tools.encoders.rounding import ENCODERS, ERRORS
from gguf_tools.encoders.searches import search
from gguf_tools.errors import UnsupportedError
from gguf_tools.output.chunks import Chunk
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.planning.imatrix import read_sums, relative_importance
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Loss, OutOfRangeError, Piece
from gguf_tools.weights.encoding import Band
from gguf_tools.weights.floats import FAINT
from gguf_tools.weights.new_scales import NewScale, ShiftedScales
from gguf_tools.weights.piece import CACHED_VALUES

FROM_CODES = Method.KEPT, Method.CARRIED


class Rendered(NamedTuple):
    data: Array  # valid until the reader's frame ends
    loss: Loss | None  # if it was measured


def render(chunk: Chunk, reader: Reader, measures: bool = False) -> list[Rendered]:
    """One for each form. `measures` asks for the loss of plain rounding too."""
    piece, tensors = chunk.piece, [form.tensor for form in chunk.forms]
    keepers = [index for index, tensor in enumerate(tensors) if tensor.method in FROM_CODES]
    band = piece.read_codes(reader, chunk.start, chunk.stop) if keepers else ()
    encoders = {
        index: _Rounder(tensor, chunk, reader, measures)
        if tensor.type in ENCODERS
        else _Searcher(tensor, chunk, reader)
        for index, tensor in enumerate(tensors)
        if index not in keepers
    }
    rendered, index = {}, 0
    try:
        for values in _values(chunk, band, reader) if encoders else ():
            for index in encoders:
                encoders[index].add(values)
        for index in keepers:
            own = band if index == keepers[-1] else tuple(part.copy() for part in band)  # it may be overwritten
            rendered[index] = _from_codes(tensors[index], chunk, own, reader)
    except OutOfRangeError:
        raise _too_large(tensors[index], piece) from None
    rendered |= {index: Rendered(encoder.out, encoder.loss) for index, encoder in encoders.items()}
    return [rendered[index] for index in range(len(tensors))]


def _values(chunk: Chunk, band: Band, reader: Reader) -> Iterator[Array]:
    """A few rows at a time; from the band, if that has been read."""
    piece, height = chunk.piece, chunk.stop - chunk.start
    if not band:
        yield from piece.read_values(reader, chunk.start, chunk.stop, piece.scale)
        return
    step = min(height, max(1, CACHED_VALUES // piece.width))
    decoded = reader.array((step, piece.width), np.float32)
    for top in range(0, height, step):
        piece.matrix.decode(tuple(part[top : top + step] for part in band), piece.scale, decoded[: height - top])
        yield decoded[: height - top]


def _from_codes(tensor: PlannedTensor, chunk: Chunk, band: Band, reader: Reader) -> Rendered:
    encoding = chunk.piece.matrix.encoding
    if tensor.method is Method.CARRIED:
        out = reader.array((tensor.type.bytes_for(chunk.size),), np.uint8)
        return Rendered(out, encoding.fold(band, chunk.piece.scale, out, reader))
    if isinstance(tensor.new_scales, ShiftedScales):
        tensor.new_scales.shift(chunk.piece, band, chunk.row, reader)
    return Rendered(*encoding.repack(band, reader))


class _Encoder:
    def __init__(self, tensor: PlannedTensor, chunk: Chunk, reader: Reader) -> None:
        self.kind = tensor.type
        self.out = self._rest = reader.array((self.kind.bytes_for(chunk.size),), np.uint8)

    def _room_for(self, values: Array) -> Array:
        size = self.kind.bytes_for(values.size)
        room, self._rest = self._rest[:size], self._rest[size:]
        return room


class _Rounder(_Encoder):
    """The loss is measured where a quantized weight is rounded again, and for as long as all values are faint."""

    def __init__(self, tensor: PlannedTensor, chunk: Chunk, reader: Reader, measures: bool) -> None:
        super().__init__(tensor, chunk, reader)
        self.measures = measures or (self.kind == ggml.Q8_0 and chunk.piece.matrix.encoding.is_compact)
        self.loss = Loss(0, 0) if self.kind in ERRORS else None

    def add(self, values: Array) -> None:
        flat, blocks = values.ravel(), self._room_for(values)
        is_measured = ENCODERS[self.kind](flat, blocks) < FAINT or self.measures
        self.loss = self.loss.plus(ERRORS[self.kind](flat, blocks)) if self.loss and is_measured else None


class _Searcher(_Encoder):
    """Each matrix of a stack has its own importance, and perhaps its own new global scale."""

    def __init__(self, tensor: PlannedTensor, chunk: Chunk, reader: Reader) -> None:
        super().__init__(tensor, chunk, reader)
        self.search, self.reader, self.loss = tensor.quantizer or search, reader, Loss(0, 0)
        self.row, self.height = chunk.row, tensor.weight.shape[-2]
        last = chunk.row + chunk.stop - chunk.start - 1
        matrices = range(chunk.row // self.height, last // self.height + 1)
        self.guides = {index: _guides(tensor, index, reader) for index in matrices}

    def add(self, values: Array) -> None:
        most = max(1, CACHED_VALUES // values.shape[1])
        while len(values):
            count = min(len(values), most, self.height - self.row % self.height)
            with self.reader.frame():
                self._search(values[:count], *self.guides[self.row // self.height])
            values, self.row = values[count:], self.row + count

    def _search(self, rows: Array, new: NewScale, importance: Array | None) -> None:
        if new.value != 1:
            rows = np.divide(rows, new.value, out=self.reader.array(rows.shape, np.float32))
        error, energy = self.search(self.kind, rows, importance, self._room_for(rows), self.reader, new.halvings)
        self.loss = self.loss.plus(Loss(error * new.value**2, energy * new.value**2))


def _guides(tensor: PlannedTensor, index: int, reader: Reader) -> tuple[NewScale, Array | None]:
    new, stored = tensor.new_scales, tensor.importance
    scale = new.of_matrix(index % new.count, reader) if new else NewScale(1.0, 0)
    return scale, relative_importance(read_sums(stored.at(index), reader)) if stored else None


def _too_large(tensor: PlannedTensor, piece: Piece) -> UnsupportedError:
    wider = f"{tensor.flag or '--outtype'} {'f32' if tensor.type.name in ('BF16', 'F32') else 'bf16'}"
    wider += " --dequantize" if piece.matrix.encoding.is_compact and not tensor.flag else ""
    return UnsupportedError(
        f"{piece.matrix.name}: has a value too large for {tensor.type}, the type of {tensor.name}. "
        f"If its scales are sound, use {wider}."
    )
