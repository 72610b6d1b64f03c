"""The types that a tensor has been rounded to before its present one, whose errors it still has."""

from collections.abc import Mapping, Sequence

from gguf_tools import ggml
from gguf_tools.gguf_file import Metadata, Value, stated
from gguf_tools.planning.tensor import Method, PlannedTensor

PREFIX = "gguf_tools.requantized_from."  # and a type; the value names the tensors


def read_history(metadata: Mapping[str, Value]) -> dict[ggml.TensorType, list[str]]:
    lists = {kind: stated(metadata, PREFIX + kind.name) for kind in ggml.TYPES.values()}
    return {kind: names for kind, names in lists.items() if isinstance(names, list)}


def history_keys(metadata: Metadata, tensors: Sequence[PlannedTensor]) -> Metadata:
    """For a GGUF source. Beside a quantized type, having been a 16-bit float is not worth a mention."""
    history = read_history(metadata)
    for tensor in tensors:
        before = tensor.weight.encodings[0].native_type
        is_rounded = tensor.method is not Method.KEPT and before not in (ggml.F32, tensor.type)
        if before and is_rounded and (before not in (ggml.F16, ggml.BF16) or tensor.type.block_values == 1):
            history.setdefault(before, []).append(tensor.name)
    return {PREFIX + kind.name: list(dict.fromkeys(names)) for kind, names in history.items()}
