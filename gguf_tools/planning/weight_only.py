"""The marker that keeps Blackwell GPUs from rounding to 4 bits the activations of weights not calibrated for it."""

from collections.abc import Sequence

import numpy as np

from gguf_tools import ggml
from gguf_tools.gguf_file import Metadata, stated
from gguf_tools.planning.tensor import Method, PlannedTensor
from gguf_tools.targets.builds import WEIGHT_ONLY_MARKER
from gguf_tools.targets.target import Target

NAMES, MAY_ROUND = KEYS = "general.tensor_extra.name", "general.tensor_extra.prec_a4"


def with_weight_only_marker(metadata: Metadata, tensors: Sequence[PlannedTensor], target: Target) -> Metadata:
    """What a GGUF source says of a tensor holds for as long as that keeps its codes."""
    names, flags = (stated(metadata, key, []) for key in KEYS)
    is_sound = isinstance(names, list) and isinstance(flags, np.ndarray) and len(names) == len(flags)
    inherited = dict(zip(names, map(bool, flags), strict=True)) if is_sound else {}
    kept = {tensor.name for tensor in tensors if tensor.method is Method.KEPT}
    marks = {name: may_round for name, may_round in inherited.items() if name in kept}
    if target.has(WEIGHT_ONLY_MARKER):
        for tensor in tensors:
            is_uncalibrated = not inherited and all(piece.matrix.weight_only for piece in tensor.weight.pieces)
            if tensor.type == ggml.NVFP4 and (tensor.method is Method.RESCALED or is_uncalibrated):
                marks[tensor.name] = False
    if not marks:
        return {key: value for key, value in metadata.items() if key not in KEYS}
    return metadata | {NAMES: list(marks), MAY_ROUND: list(marks.values())}
