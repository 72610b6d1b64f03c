"""A model in llama.cpp's terms, before any type is chosen."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Metadata, stated
from gguf_tools.weights import Weight

PROJECTOR = "clip"  # the architecture of every file of towers
MERGE_IT = "Pass --merge, which writes the whole fine-tuned model."
LAYER = re.compile(r"blk\.([0-9]{1,9})\.")


@dataclass(frozen=True)
class Fallback:
    """How a model is laid out for the builds that lack a feature."""

    feature: str  # as profiles and the architecture's TOML file name it
    removed: frozenset[str]  # slots and metadata keys
    slots: dict[str, Weight] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)
    dropped: dict[str, list[str]] = field(default_factory=dict)


class Need(NamedTuple):
    """A feature that some models of an architecture need of a build, and for which there is no fallback."""

    feature: str
    what: str  # that such a model has, for messages
    applies: Callable[["Model"], bool]
    key: str | None = None  # which builds without the feature pass over; None if they do not load the file


@dataclass(frozen=True)
class Traits:
    """All that planning, repair and the checks may know of an architecture. It is true of any converter's files."""

    runtime: str | None = None  # that loads it, if not llama.cpp; it gets ordinary types and no side tensors
    only_embeds: bool = False  # it gives vectors or scores, and no logits
    allowed_types: Mapping[str, tuple[TensorType, ...]] = field(default_factory=dict)  # the last is the fallback
    own_scales: tuple[str, ...] = ()  # parameters in a scale's slot, which every build applies
    turned_modules: tuple[str, ...] = ()  # that its checkpoints store with a row for each input
    is_70b: Callable[["Model"], bool] = lambda _: False  # as llama-quantize's mixes understand it
    has_own_mixes: bool = False  # llama-quantize makes exceptions for it, as for Falcon
    fallbacks: Sequence[Callable[["Model"], Iterable[Fallback]]] = ()
    needs: Sequence[Need] = ()  # `probe` measures each on a family whose tiny model has it

    # What llama.cpp's own converter does differently, to the same effect.
    peer_layouts: Mapping[str, Callable[["Model"], "Model"]] = field(default_factory=dict)  # by the feature needed
    peer_joins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a slot, and those that it is made of
    peer_slots: Callable[["Model"], dict[str, Weight]] = lambda model: model.slots
    peer_surplus: Callable[["Model"], tuple[str, ...]] = lambda _: ()  # how tensors begin that nothing reads
    peer_keys: tuple[str, ...] = ()  # that nothing reads


@dataclass
class Model:
    architecture: str  # general.architecture
    metadata: Metadata
    slots: dict[str, Weight]  # by GGUF tensor name
    vocabulary_size: int
    traits: Traits = field(default_factory=Traits)
    from_gguf: bool = False  # then a tensor keeps its type and bytes, unless its scale or the options say otherwise
    dropped: dict[str, list[str]] = field(default_factory=dict)  # names by reason
    warnings: list[str] = field(default_factory=list)

    def only_drafts(self, name: str) -> bool:
        """Whether a slot belongs to a layer for multi-token prediction. Those come last."""
        drafting = self.count("nextn_predict_layers")
        return drafting > 0 and layer_of(name) >= max(0, self.count("block_count") - drafting)

    def value(self, key: str) -> Any:
        """Of a key under the architecture's name, as a file would give it; or None."""
        return stated(self.metadata, f"{self.architecture}.{key}")

    def count(self, key: str) -> int:
        """0 unless the key is a whole number."""
        return value if type(value := self.value(key)) is int else 0

    def fallbacks(self) -> list[Fallback]:
        """Those that it has not taken yet."""
        return [fallback for offer in self.traits.fallbacks for fallback in offer(self)]

    def needs(self) -> list[Need]:
        return [need for need in self.traits.needs if need.applies(self)]

    def falling_back(self, fallbacks: Iterable[Fallback]) -> "Model":
        model = replace(self)
        for fallback in fallbacks:
            slots = {name: weight for name, weight in model.slots.items() if name not in fallback.removed}
            metadata = {key: value for key, value in model.metadata.items() if key not in fallback.removed}
            model.slots, model.metadata = slots | fallback.slots, metadata | fallback.metadata
            model.dropped = model.dropped | fallback.dropped
        return model


def layer_of(name: str) -> int:
    """-1 for a tensor outside the layers."""
    return int(layer[1]) if (layer := LAYER.match(name)) else -1


def slot_of(name: str) -> str:
    """ffn_up, of blk.3.ffn_up.weight."""
    stem = name.rpartition(".")[0]
    return stem.split(".", 2)[-1] if stem.startswith("blk.") else stem
