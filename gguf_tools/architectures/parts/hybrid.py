"""Models in which most layers have linear attention, and a few attend to a cache."""

from collections.abc import Callable, Sequence

from gguf_tools.architectures.parts.general import ByLayer
from gguf_tools.architectures.parts.part import Network, Part

LINEAR = "linear_attention"
ATTENDING = "full_attention", "indexed_attention", "deepseek_sparse_attention", "qwen_sparse_attention"


def hybrid(attending: Callable[[Network], list[bool]], attention: Sequence[Part], linear: Sequence[Part]) -> Part:
    """A layer for multi-token prediction attends."""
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
