"""What rounding lost of each tensor. Most types have their scales in fp16, in which very small values vanish."""

import re
from collections.abc import Iterable
from functools import reduce
from itertools import groupby

from gguf_tools.errors import UnsupportedError
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.weights import Loss

FAINT_VALUE = 2.0**-10  # as a root mean square; larger ones lose nothing for being small
LEAST_BAR = 3e-4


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
    return UnsupportedError(
        f"{tensor.weight.name}: has values too small for {tensor.type}, which loses them (NMSE {nmse:.2g}). "
        f"If its scales are sound, pass --tensor-type '{re.escape(tensor.name)}=bf16'."
    )
