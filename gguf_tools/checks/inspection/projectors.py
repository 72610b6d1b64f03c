"""A projector's towers, and whether it fits a language model's file."""

from collections.abc import Iterator, Mapping

import numpy as np

from gguf_tools.gguf_file import Header, Value, stated
from gguf_tools.model import PROJECTOR
from gguf_tools.targets.projectors import projector_types

# Their patches get a position on each axis, which only a file with rope sections takes.
ON_A_GRID = "qwen2vl_merger", "qwen2.5vl_merger", "qwen3vl_merger", "glm4v"


def describe_towers(metadata: Mapping[str, Value]) -> Iterator[str]:
    for kind, projector_type in projector_types(metadata).items():
        blocks, width, rows = (
            stated(metadata, f"clip.{kind}.{key}", "?") for key in ("block_count", "embedding_length", "projection_dim")
        )
        yield f"{kind}: {projector_type}, {blocks} blocks of width {width}, for a language model of width {rows}"


def misfits(projector: Header, text: Header) -> Iterator[str]:
    """No file says which model it was trained with, so a fine-tune or a stranger of the same shape fits too."""
    width = text.get(f"{text.architecture}.embedding_length")
    for kind, projector_type in projector_types(projector.metadata).items():
        if not np.array_equal(rows := projector.get(f"{PROJECTOR}.{kind}.projection_dim"), width):
            yield f"its {kind} tower gives rows of width {rows}, and the language model takes {width}"
        has_sections = f"{text.architecture}.rope.dimension_sections" in text.metadata
        if projector_type in ON_A_GRID and not has_sections:
            yield f"{projector_type} needs rope.dimension_sections, which the language model lacks"
    features = sum(name.startswith("v.deepstack.") and name.endswith(".fc1.weight") for name in projector.tensors)
    if not np.array_equal(layers := text.get(f"{text.architecture}.n_deepstack_layers", 0), features):
        yield f"it has {features} deepstack features, and the language model takes {layers}"
