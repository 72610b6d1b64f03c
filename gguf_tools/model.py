"""A model in llama.cpp's terms, before any type is chosen."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Metadata, Packed, unpack
from gguf_tools.weights import Weight


@dataclass(frozen=True)
class Fallback:
    """How a model is laid out for the builds that lack a feature."""

    feature: str  # as planning/builds.py names it
    removed: frozenset[str]  # slots and metadata keys
    slots: dict[str, Weight] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)
    dropped: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Model:
    architecture: str  # general.architecture
    metadata: Metadata
    slots: dict[str, Weight]  # by GGUF tensor name
    vocabulary_size: int
    runtime: str | None = (
        None  # the program that loads it, if not llama.cpp; it gets ordinary types and no side tensors
    )
    allowed_types: dict[str, tuple[TensorType, ...]] = field(default_factory=dict)  # by slot; the last is the fallback
    from_gguf: bool = False  # then a tensor keeps its type and bytes, unless its scale or the options say otherwise
    dropped: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    warnings: list[str] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    def only_drafts(self, name: str) -> bool:
        """Whether a slot belongs to a layer for multi-token prediction. Those come last."""
        layer = (drafting := self.count("nextn_predict_layers")) and re.match(r"blk\.([0-9]{1,9})\.", name)
        return bool(layer and int(layer[1]) >= self.count("block_count") - drafting)

    def count(self, key: str) -> int:
        """A whole number under the architecture's name, or 0."""
        value = self.metadata.get(f"{self.architecture}.{key}")
        value = unpack(value) if isinstance(value, Packed) else value
        return int(value) if isinstance(value, int | np.integer) else 0

    def falling_back(self, is_needed: Callable[[Fallback], bool]) -> "Model":
        """With the needed fallbacks applied. The others stay on offer."""
        model = replace(self, fallbacks=[fallback for fallback in self.fallbacks if not is_needed(fallback)])
        for fallback in filter(is_needed, self.fallbacks):
            slots = {name: weight for name, weight in model.slots.items() if name not in fallback.removed}
            metadata = {key: value for key, value in model.metadata.items() if key not in fallback.removed}
            model.slots, model.metadata = slots | fallback.slots, metadata | fallback.metadata
            model.dropped = model.dropped | fallback.dropped
        return model
