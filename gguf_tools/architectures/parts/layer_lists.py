"""Lists in a config that have an item for each layer, above all that of the layers without experts."""

from collections.abc import Callable
from typing import TypeVar

from gguf_tools.architectures.parts.general import ByLayer
from gguf_tools.architectures.parts.part import Part
from gguf_tools.architectures.parts.windows import LAYER_COUNT
from gguf_tools.storage import Settings

T = TypeVar("T")
DENSE, SPARSE = "dense", "sparse"


def each_layer(config: Settings, key: str, kind: type[T], *allowed: T, within: Settings | None = None) -> list[T]:
    """Empty if absent. Items for the layers of multi-token prediction may follow. The list is `within` a section."""
    holder, count = config if within is None else within, LAYER_COUNT(config)
    items = holder.list_of(key, kind)
    if 0 < len(items) < count or (allowed and not set(allowed).issuperset(items)):
        choices = f", each {' or '.join(map(str, allowed))}" if allowed else ""
        raise holder.invalid(key, f"a list of {count} items{choices}")
    return items[:count]


def dense_where(config: Settings, is_dense: Callable[[int], bool]) -> list[str]:
    """A default for mlp_layer_types."""
    return [DENSE if is_dense(index) else SPARSE for index in range(LAYER_COUNT(config))]


def dense_by_frequency(config: Settings, leading: int) -> list[str]:
    """From moe_layer_freq, which has a zero for each dense layer. Without it, so many `leading` layers are."""
    routes = each_layer(config, "moe_layer_freq", int, 0, 1)
    return dense_where(config, lambda index: not routes[index] if routes else index < leading)


def dense_layers(config: Settings) -> list[bool]:
    kinds = each_layer(config, "mlp_layer_types", str, DENSE, SPARSE)
    if not kinds:
        raise config.invalid("mlp_layer_types", f"a list with {DENSE} or {SPARSE} for each layer")
    return [kind == DENSE for kind in kinds]


def leading_dense(config: Settings) -> int:
    """For the architectures of which llama.cpp knows only how many layers are dense."""
    dense = dense_layers(config)
    if any(dense[sum(dense) :]):
        raise config.unsupported("mlp_layer_types", "llama.cpp needs the dense layers to come first")
    return sum(dense)


def dense_as_listed(dense: Part, mixture: Part) -> Part:
    """For the architectures in which llama.cpp goes by a layer's tensors. Layers that draft tokens are dense."""
    return ByLayer(
        lambda net, index: index >= net.layers or dense_layers(net.config)[index], {True: [dense], False: [mixture]}
    )


def no_dense_layers(config: Settings, key: str = "mlp_layer_types") -> None:
    if set(config.list_of(key, str)) - {SPARSE}:
        raise config.unsupported(key, "llama.cpp runs this architecture with experts in every layer")
