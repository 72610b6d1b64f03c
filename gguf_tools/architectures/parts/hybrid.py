"""Models in which most layers have a recurrent mixer or linear attention, and a few attend to a cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.general import ByLayer
from gguf_tools.architectures.parts.part import Group, Network, Part
from gguf_tools.architectures.scope import Scope, Slots

LINEAR = "linear_attention"
ATTENDING = "full_attention", "indexed_attention", "deepseek_sparse_attention", "qwen_sparse_attention"


@dataclass(frozen=True)
class Hybrid(Part):
    """Each layer either attends or recurs. llama.cpp knows those that recur by their having no KV heads."""

    attends: Callable[[Network], list[bool]]
    attention: Sequence[Part]
    recurrence: Sequence[Part]
    key: str = "layer_types"  # of the config, which says so

    def state(self, net: Network) -> None:
        if len(set(net.once(self.attends))) == 1:
            raise net.config.unsupported(self.key, "some builds of llama.cpp abort if all layers attend, or none")
        Group([*self.attention, *self.recurrence]).state(net)
        kv_count = Heads.read(net.config).kv_count
        net.keys["attention.head_count_kv"] = [kv_count * attends for attends in net.once(self.attends)]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return Group(self.attention if net.once(self.attends)[index] else self.recurrence).slots(net, layer, index)


def linear_hybrid(
    attending: Callable[[Network], list[bool]], attention: Sequence[Part], linear: Sequence[Part]
) -> Part:
    """It leaves to the family the key that tells the kinds apart. A layer for multi-token prediction attends."""
    return ByLayer(
        lambda net, index: index == net.layers or net.once(attending)[index], {True: attention, False: linear}
    )


def attending_layers(net: Network, unlisted: Callable[[int], bool]) -> list[bool]:
    """Whether each layer attends. `unlisted` says so of a layer's index where the config has no `layer_types`."""
    kinds = net.config.list_of("layer_types", str)
    if kinds and (len(kinds) != net.layers or not {LINEAR, *ATTENDING}.issuperset(kinds)):
        raise net.config.invalid("layer_types", f"a list of {net.layers} items, each {ATTENDING[0]} or {LINEAR}")
    attending = [kind != LINEAR for kind in kinds] or list(map(unlisted, range(net.layers)))
    if len(set(attending)) == 1:
        raise net.config.unsupported("layer_types", "llama.cpp needs layers of both full and linear attention")
    return attending
