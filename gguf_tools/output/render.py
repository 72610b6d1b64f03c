"""Makes one chunk's bytes, and weighs what rounding lost. In most types' fp16 scales, very small values vanish."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import groupby

import numpy as np

from gguf_tools import ggml
from gguf_tools.encoders.rounding import ENCODERS, ERRORS
from gguf_tools.encoders.searches import search
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.output.layout import Chunk
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.storage import Array, Reader, StoredTensor
from gguf_tools.weights import Loss, OutOfRangeError
from gguf_tools.weights.floats import FAINT
from gguf_tools.weights.new_scales import NewScale, ShiftedScales
from gguf_tools.weights.piece import CACHED_VALUES

LEAST_IMPORTANCE = 1e-6  # of the greatest: a column that the text never used may still be used by another
FAINT_VALUE = 2.0**-10  # as a root mean square; larger ones lose nothing for being small
LEAST_BAR = 3e-4


def render(chunk: Chunk, reader: Reader) -> tuple[Array, Loss | None]:
    """The bytes, valid until the reader's frame ends, and what was lost, if that was measured."""
    tensor, piece = chunk.tensor, chunk.piece
    encoding = piece.matrix.encoding
    try:
        if tensor.method is Method.KEPT:
            return _keep(chunk, reader)
        out = reader.array((tensor.type.bytes_for(chunk.stop - chunk.start, piece.width),), np.uint8)
        if tensor.method is Method.CARRIED:
            return out, encoding.fold(piece.read_codes(reader, chunk.start, chunk.stop), piece.scale, out, reader)
        return out, _encode(chunk, reader, out) if tensor.type in ENCODERS else _search(chunk, reader, out)
    except OutOfRangeError:
        wider = f"{tensor.flag or '--outtype'} {'f32' if tensor.type.name in ('BF16', 'F32') else 'bf16'}"
        raise UnsupportedError(
            f"{piece.matrix.name}: has a value too large for {tensor.type}, the type of {tensor.name}. "
            f"If its scales are sound, use {wider}{' --dequantize' if encoding.is_compact and not tensor.flag else ''}."
        ) from None


def _keep(chunk: Chunk, reader: Reader) -> tuple[Array, Loss | None]:
    band = chunk.piece.read_codes(reader, chunk.start, chunk.stop)
    if isinstance(chunk.tensor.new_scales, ShiftedScales):
        chunk.tensor.new_scales.shift(chunk.piece, band, chunk.row, reader)
    return chunk.piece.matrix.encoding.repack(band, reader)


def _encode(chunk: Chunk, reader: Reader, out: Array) -> Loss | None:
    """The loss is measured where a quantized weight is rounded again, and for as long as all values are faint."""
    kind, piece = chunk.tensor.type, chunk.piece
    is_reported = kind == ggml.Q8_0 and piece.matrix.encoding.is_compact
    loss: Loss | None = Loss(0, 0) if kind in ERRORS else None
    done = 0
    for values in piece.read_values(reader, chunk.start, chunk.stop, piece.scale):
        blocks = out[done : done + kind.bytes_for(values.size)]
        done += len(blocks)
        largest = ENCODERS[kind](values.ravel(), blocks)
        loss = loss.plus(ERRORS[kind](values.ravel(), blocks)) if loss and (is_reported or largest < FAINT) else None
    return loss


def _search(chunk: Chunk, reader: Reader, out: Array) -> Loss:
    tensor, loss, done = chunk.tensor, Loss(0, 0), 0
    guides = {index: _guides(tensor, index, reader) for index in _matrices(chunk)}
    for index, rows in _batches(chunk, reader):
        (scale, halvings), importance = guides[index]
        if scale != 1:
            rows /= scale
        blocks = out[done : done + tensor.type.bytes_for(rows.size)]
        done += len(blocks)
        with reader.frame():
            error, energy = (tensor.quantizer or search)(tensor.type, rows, importance, blocks, reader, halvings)
        loss = loss.plus(Loss(error * scale**2, energy * scale**2))
    return loss


def _matrices(chunk: Chunk) -> range:
    """Those of a stack of which it has rows."""
    height = chunk.tensor.weight.shape[-2]
    return range(chunk.row // height, (chunk.row + chunk.stop - chunk.start - 1) // height + 1)


def _batches(chunk: Chunk, reader: Reader) -> Iterator[tuple[int, Array]]:
    """The chunk's values, in batches that fit the cache, each with the matrix of the stack that it is part of."""
    piece, row, height = chunk.piece, chunk.row, chunk.tensor.weight.shape[-2]
    most = max(1, CACHED_VALUES // piece.width)
    for values in piece.read_values(reader, chunk.start, chunk.stop, piece.scale):
        while len(values):
            count = min(len(values), most, height - row % height)
            yield row // height, values[:count]
            values, row = values[count:], row + count


def _guides(tensor: PlannedTensor, index: int, reader: Reader) -> tuple[NewScale, Array | None]:
    """A matrix's new global scale, and its columns' importance."""
    new = tensor.new_scales
    scale = new.of_matrix(index % new.count, reader) if new else NewScale(1.0, 0)
    return scale, _importance(tensor.importance.at(index), reader) if tensor.importance else None


def _importance(stored: StoredTensor, reader: Reader) -> Array | None:
    """None for an expert that the text never reached."""
    sums = stored.load(reader)
    if not (sums.min() >= 0 and sums.max() < np.inf):
        raise SourceError(
            f"{stored.blob.label}: has NaN, infinite or negative values in {stored.name}. Run llama-imatrix again."
        )
    return np.maximum(sums / sums.max(), LEAST_IMPORTANCE) if sums.any() else None


def reported_errors(losses: Iterable[tuple[PlannedTensor, Loss]]) -> dict[str, float]:
    """The NMSE of each quantized weight that was rounded again, from each chunk's loss. Refuses one that vanished."""
    errors = {}
    for name, chunks in groupby(losses, lambda chunk: chunk[0].name):
        tensors, parts = zip(*chunks, strict=True)
        tensor, (error, energy) = tensors[0], reduce(Loss.plus, parts)
        nmse = error / energy if energy else 0.0
        if energy < FAINT_VALUE**2 * tensor.weight.size and nmse > _bar(tensor):
            raise _vanished(tensor, nmse)
        is_rounded_again = tensor.method is not Method.KEPT and tensor.type.block_values > 1
        if is_rounded_again and any(encoding.is_compact for encoding in tensor.weight.encodings):
            errors[name] = nmse
    return errors


def _bar(tensor: PlannedTensor) -> float:
    """Several times what the type costs anyway. Each bit quarters that, and codes that are kept cost nothing."""
    bits = 8 * tensor.type.block_bytes / tensor.type.block_values
    return LEAST_BAR if tensor.method in (Method.KEPT, Method.CARRIED) else max(LEAST_BAR, 8 * 4.0**-bits)


def _vanished(tensor: PlannedTensor, nmse: float) -> UnsupportedError:
    wider = f"{tensor.flag} bf16" if tensor.flag else f"--tensor-type '{re.escape(tensor.name)}=bf16'"
    return UnsupportedError(
        f"{tensor.weight.name}: has values too small for {tensor.type}, which loses them (NMSE {nmse:.2g}). "
        f"If its scales are sound, pass {wider}."
    )
