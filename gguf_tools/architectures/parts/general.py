"""Parts that may stand anywhere: single facts and tensors, and ways to combine other parts."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gguf_tools.architectures.parts.part import Fact, Group, Network, Part, Rule, settle
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Value
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight


class Fixed(Part):
    """Config values that llama.cpp takes for granted. A tuple allows several, and None only the key's absence."""

    def __init__(self, **allowed: object) -> None:
        self.allowed = allowed

    def state(self, net: Network) -> None:
        for key, values in self.allowed.items():
            net.config.expect(key, *(values if isinstance(values, tuple) else (values,)))


@dataclass(frozen=True)
class Keys(Part):
    facts: Mapping[str, Fact[Value]]

    def state(self, net: Network) -> None:
        for key, fact in self.facts.items():
            net.keys[key] = fact(net.config) if callable(fact) else fact


class Norms(Part):
    """Of the model's width. Each keyword is a slot, and its value the stored module."""

    def __init__(self, **names: str) -> None:
        self.names = names

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return net.norms(layer, net.width, **self.names)


@dataclass(frozen=True)
class Tensor(Part):
    """One that is written as it is stored."""

    slot: str
    name: str
    shape: Sequence[Fact[int]]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        yield self.slot, layer.take(self.name, *(settle(side, net.config) for side in self.shape))


@dataclass(frozen=True)
class Adjusted(Group):
    """Changes the weights that these parts give for some slots."""

    changes: Mapping[str, Callable[[Network, Weight], Weight]]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        for slot, weight in super().slots(net, layer, index):
            yield slot, self.changes[slot](net, weight) if slot in self.changes else weight


@dataclass(frozen=True)
class When(Group):
    """Parts that only some configs have."""

    condition: Callable[[Settings], object]

    def state(self, net: Network) -> None:
        if self.condition(net.config):
            super().state(net)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return super().slots(net, layer, index) if self.condition(net.config) else iter(())


@dataclass(frozen=True)
class Renamed(Group):
    """Its parts have the published names. In a layer that holds `witness`, transformers' `saved` ones take over."""

    witness: str
    saved: Sequence[Part]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return Group(self.saved if layer.has(self.witness) else self.parts).slots(net, layer, index)


@dataclass(frozen=True)
class ByLayer(Part):
    """Layers of several kinds. `kind_of` is also asked about the layer for multi-token prediction, after the last."""

    kind_of: Callable[[Network, int], Hashable]
    kinds: Mapping[Any, Sequence[Part]]

    def state(self, net: Network) -> None:
        for parts in self.kinds.values():
            Group(parts).state(net)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return Group(self.kinds[self.kind_of(net, index)]).slots(net, layer, index)


@Rule
def capped_logits(net: Network) -> None:
    if "final_logit_softcapping" in net.config:
        net.keys["final_logit_softcapping"] = net.config.number("final_logit_softcapping")


# Zero is llama.cpp's word for no limit.
CLAMPED_QKV = Keys({"attention.clamp_kqv": lambda config: config.number("clip_qkv") if "clip_qkv" in config else 0.0})
# Attention and the feed-forward block run side by side, on the same input.
PARALLEL_NORM = Norms(attn_norm="input_layernorm")
PRE_NORMS = Norms(attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
# The same two, in the architectures for which llama.cpp has kept transformers' name of the second.
PRE_NORMS_AS_NAMED = Norms(attn_norm="input_layernorm", post_attention_norm="post_attention_layernorm")
SANDWICH_NORMS = Norms(
    attn_norm="input_layernorm",
    post_attention_norm="post_attention_layernorm",
    ffn_norm="pre_feedforward_layernorm",
    post_ffw_norm="post_feedforward_layernorm",
)
