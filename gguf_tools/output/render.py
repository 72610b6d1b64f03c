"""Makes one chunk's bytes."""

import numpy as np

from gguf_tools import ggml, kernels
from gguf_tools.errors import UnsupportedError
from gguf_tools.output.encoders import ENCODERS, q8_0_blocks
from gguf_tools.output.layout import Chunk
from gguf_tools.planning import Method
from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Loss, OutOfRangeError


def render(chunk: Chunk, reader: Reader) -> tuple[Array, Loss | None]:
    """The bytes, valid until the reader's frame ends, and what was lost if this folds a 4-bit weight."""
    tensor, piece = chunk.tensor, chunk.piece
    encoding = piece.matrix.encoding
    try:
        if tensor.method is Method.KEPT:
            return encoding.repack(piece.read_codes(reader, chunk.start, chunk.stop), reader), None
        out = reader.array((tensor.type.bytes_for(chunk.stop - chunk.start, piece.width),), np.uint8)
        if tensor.method is Method.CARRIED:
            return out, encoding.fold(piece.read_codes(reader, chunk.start, chunk.stop), piece.scale, out, reader)
        return out, _encode(chunk, reader, out)
    except OutOfRangeError:
        wider = "--outtype bf16" if tensor.type.name not in ("BF16", "F32") else "--outtype f32"
        raise UnsupportedError(
            f"{piece.matrix.name}: has a value too large for {tensor.type}, the type of {tensor.name}. "
            f"If its scales are sound, use {wider}{' --dequantize' if encoding.is_compact else ''}."
        ) from None


def _encode(chunk: Chunk, reader: Reader, out: Array) -> Loss | None:
    kind, piece = chunk.tensor.type, chunk.piece
    measured = kind == ggml.Q8_0 and piece.matrix.encoding.is_compact
    loss, done = Loss(0, 0), 0
    for values in piece.read_values(reader, chunk.start, chunk.stop, piece.scale):
        blocks = out[done : done + kind.bytes_for(values.size)]
        done += len(blocks)
        if not ENCODERS[kind](values.ravel(), blocks):
            raise OutOfRangeError
        if measured:
            loss = loss.plus(Loss(*kernels.q8_0.squared_error(*q8_0_blocks(values, blocks))))
    return loss if measured else None
