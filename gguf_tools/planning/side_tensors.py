"""The small F32 tensors that stand beside a weight: its global scale, its input scale and its cache's scale."""

from collections.abc import Iterator, Sequence

import numpy as np

from gguf_tools import ggml
from gguf_tools.gguf_file.side_tensors import WITHOUT_INPUT_SCALE
from gguf_tools.model import slot_of
from gguf_tools.planning.choice import Chooser
from gguf_tools.planning.tensor import Fate, Method, PlannedTensor, global_scales, input_scales, is_trivial
from gguf_tools.storage import Array, Reader
from gguf_tools.targets.builds import CACHE_SCALES, NEWER_TYPES
from gguf_tools.weights import Weight, computed, constant, matrix_count

CACHE_SCALE_NAMES = {"attn_k": "k_scale", "attn_v": "v_scale"}

INPUT_REASON = (
    "input scales, which llama.cpp loads only beside an NVFP4 or F8 weight that it scales; no weight depends on them"
)
CACHE_REASON = "KV-cache scales, which only the newest llama.cpp loads, for its FP8 cache; no weight depends on them"


def side_tensors(tensor: PlannedTensor, chooser: Chooser, dropped: dict[str, list[str]]) -> Iterator[PlannedTensor]:
    """Adds to `dropped` the stored scales that get no tensor."""
    stem, weight = tensor.name.removesuffix(".weight"), tensor.weight
    if tensor.fate is Fate.SIDE_TENSOR:
        yield _side(f"{stem}.scale", _global_scales(tensor, chooser.model.slots.get(f"{stem}.scale")))

    def drop(scale: str, reason: str, names: Sequence[str]) -> None:
        dropped.setdefault(reason, []).extend(
            f"{name.removesuffix('.weight')}.{scale}" for name in dict.fromkeys(names)
        )

    if calibrated := [piece.matrix.name for piece in weight.pieces if piece.matrix.input_scale]:
        inputs = input_scales(weight)
        if not inputs or not _loads_input_scale(tensor, chooser):
            drop("input_scale", INPUT_REASON, calibrated)
        elif all(map(is_trivial, inputs)):
            drop("input_scale", "input scales of 1", calibrated)
        else:
            yield _side(f"{stem}.input_scale", constant(weight.name, inputs))

    matrix, suffix = weight.pieces[0].matrix, CACHE_SCALE_NAMES.get(slot_of(tensor.name))
    if matrix.cache_scale:
        if suffix and chooser.target.has(CACHE_SCALES) and not chooser.model.only_drafts(tensor.name):
            yield _side(f"{stem}.{suffix}", constant(weight.name, matrix.cache_scale))
        else:
            drop(suffix or "cache_scale", CACHE_REASON, [matrix.name])


def _global_scales(tensor: PlannedTensor, own: Weight | None) -> Weight:
    """`own` is a parameter of the model that lives in the same slot."""
    weight, new = tensor.weight, tensor.new_scales

    def compute(reader: Reader) -> Array:
        scales = new.of_all(reader) if new else np.array(global_scales(weight))
        return own.load(reader) * scales if own else scales

    return computed(weight.name, own.shape if own else (matrix_count(weight.shape),), compute)


def _loads_input_scale(tensor: PlannedTensor, chooser: Chooser) -> bool:
    if tensor.method is not Method.KEPT:  # it was calibrated for the encoding that is gone
        return False
    if tensor.type.name not in NEWER_TYPES or slot_of(tensor.name) == WITHOUT_INPUT_SCALE:
        return False
    return chooser.why_not_scale(tensor.name, tensor.type) is None


def _side(name: str, values: Weight) -> PlannedTensor:
    return PlannedTensor(name, values, ggml.F32, Method.KEPT)
