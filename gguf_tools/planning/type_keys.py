"""The keys that describe a file's types: its name for them, what they were before, and what a GPU may round."""

from collections import Counter
from collections.abc import Mapping, Sequence

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.gguf_file import Metadata, Value, stated
from gguf_tools.model import Model
from gguf_tools.output_types import MIXES
from gguf_tools.planning.tensor import Method, PlannedTensor
from gguf_tools.targets.builds import WEIGHT_ONLY_MARKER
from gguf_tools.targets.target import Target

FILE_TYPES = {kind.name.partition("_")[2]: kind.value for kind in gguf.LlamaFileType if "_" in kind.name}
FILE_TYPES |= {"Q2_0": 41, "F8_E4M3": 42, "MXFP4": FILE_TYPES["MXFP4_MOE"]}
FILE_TYPES |= {name: FILE_TYPES[f"{name}_S"] for name in ("Q3_K", "Q4_K", "Q5_K")}
HISTORY = "gguf_tools.requantized_from."  # and a type; the value names the tensors
NAMES, MAY_ROUND = KEYS = "general.tensor_extra.name", "general.tensor_extra.prec_a4"


def file_type(tensors: Sequence[PlannedTensor], outtype: str, model: Model) -> str:
    """A type that not every runtime has; or else the type, or the mix, that most values are in."""
    before = stated(model.metadata, "general.file_type", "")
    mix = next((name for name, number in FILE_TYPES.items() if type(before) is int and number == before), "")
    is_mix = outtype in MIXES and outtype != "nvfp4"
    values: Counter[str] = Counter()
    for tensor in tensors:
        is_stored_block = tensor.method is Method.KEPT and tensor.type.block_values > 1
        values[tensor.type.name if is_stored_block or not is_mix else outtype.upper()] += tensor.weight.size
    kinds = {tensor.type for tensor in tensors}
    notable = [kind.name for kind in (ggml.NVFP4, ggml.F8_E4M3) if kind in kinds]
    if notable:
        return notable[0]
    # A mix's tensors do not tell its name, so a GGUF source keeps that while most of its values keep their type.
    kept = sum(tensor.weight.size for tensor in tensors if tensor.method is Method.KEPT)
    if mix.startswith(("Q", "IQ", "TQ", "MXFP4")) and 2 * kept > values.total():
        return mix
    return max(values, key=values.__getitem__, default=ggml.F32.name)


def read_history(metadata: Mapping[str, Value]) -> dict[ggml.TensorType, list[str]]:
    lists = {kind: stated(metadata, HISTORY + kind.name) for kind in ggml.TYPES.values()}
    return {kind: names for kind, names in lists.items() if isinstance(names, list)}


def history_keys(metadata: Metadata, tensors: Sequence[PlannedTensor]) -> Metadata:
    """For a GGUF source. Beside a quantized type, having been a 16-bit float is not worth a mention."""
    history = read_history(metadata)
    for tensor in tensors:
        before = tensor.weight.encodings[0].native_type
        is_rounded = tensor.method is not Method.KEPT and before not in (ggml.F32, tensor.type)
        if before and is_rounded and (before not in (ggml.F16, ggml.BF16) or tensor.type.block_values == 1):
            history.setdefault(before, []).append(tensor.name)
    return {HISTORY + kind.name: list(dict.fromkeys(names)) for kind, names in history.items()}


def with_weight_only_marker(metadata: Metadata, tensors: Sequence[PlannedTensor], target: Target) -> Metadata:
    """It keeps Blackwell GPUs from rounding to 4 bits the activations of weights that were not calibrated for that.

    What a GGUF source says of a tensor holds for as long as that keeps its codes.
    """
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
