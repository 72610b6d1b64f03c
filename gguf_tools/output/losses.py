"""Weighs what rounding lost. In most types' fp16 scales, very small values vanish."""

import re
from collections.abc import Iterable, Mapping

from gguf_tools import ggml
from gguf_tools.errors import UnsupportedError
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.weights import Loss

FAINT_VALUE = 2.0**-10  # as a root mean square; larger ones lose nothing for being small
LEAST_BAR = 3e-4

Losses = dict[str, Loss | None]  # by tensor; None unless all of it was measured


def check_losses(tensors: Iterable[PlannedTensor], losses: Losses) -> None:
    for tensor in tensors:
        loss = losses.get(tensor.name)
        if loss and loss.energy < FAINT_VALUE**2 * tensor.weight.size and _nmse(loss) > _bar(tensor):
            wider = f"{tensor.flag} bf16" if tensor.flag else f"--tensor-type '{re.escape(tensor.name)}=bf16'"
            raise UnsupportedError(
                f"{tensor.weight.name}: has values too small for {tensor.type}, which loses them "
                f"(NMSE {_nmse(loss):.2g}). If its scales are sound, pass {wider}."
            )


def added_error(tensor: PlannedTensor, loss: Loss | None) -> float | None:
    """The NMSE of a quantized weight that was rounded again."""
    is_rounded = tensor.method is not Method.KEPT and tensor.type.block_values > 1
    return _nmse(loss) if loss and is_rounded and any(each.is_compact for each in tensor.weight.encodings) else None


def weight_error(tensors: Iterable[PlannedTensor], losses: Mapping[str, Loss | None]) -> float | None:
    """The root mean square of the error over that of the values, in the tensors that were rounded, if any."""
    total = Loss(0, 0)
    for tensor in tensors:
        if tensor.method is Method.KEPT or tensor.type == ggml.F32:
            continue
        if loss := losses.get(tensor.name):
            total = total.plus(loss)
        elif tensor.method is not Method.CARRIED:  # which reports nothing if it loses nothing
            return None
    return float(_nmse(total) ** 0.5) if total.energy else None


def _nmse(loss: Loss) -> float:
    return loss.error / loss.energy if loss.energy else 0.0


def _bar(tensor: PlannedTensor) -> float:
    """Several times what the type costs anyway. Each bit quarters that, and codes that are kept cost nothing."""
    bits = 8 * tensor.type.block_bytes / tensor.type.block_values
    return LEAST_BAR if tensor.method in (Method.KEPT, Method.CARRIED) else max(LEAST_BAR, 8 * 4.0**-bits)
