"""Lists in a config that have an item for each layer."""

from typing import TypeVar

from gguf_tools import limits
from gguf_tools.architectures.parts.part import Network, integer
from gguf_tools.storage import Settings

T = TypeVar("T")
LAYER_COUNT = integer("num_hidden_layers", most=limits.LAYERS)


def each_layer(config: Settings, key: str, kind: type[T], *allowed: T, within: Settings | None = None) -> list[T]:
    """Empty if absent. Items for the layers of multi-token prediction may follow. The list is `within` a section."""
    holder, count = config if within is None else within, LAYER_COUNT(config)
    items = holder.list_of(key, kind)[:count]
    if 0 < len(items) < count or (allowed and not set(allowed).issuperset(items)):
        choices = f", each {' or '.join(map(str, allowed))}" if allowed else ""
        raise holder.invalid(key, f"a list of {count} items{choices}")
    return items


def layer_types(net: Network, *known: str) -> list[str]:
    kinds = net.config.list_of("layer_types", str)
    if len(kinds) != net.layers or not set(known).issuperset(kinds):
        raise net.config.invalid("layer_types", f"a list of {net.layers} items, each {' or '.join(known)}")
    return kinds


def listed_layers(net: Network, key: str) -> list[bool]:
    """Whether each layer's number is in the config's list."""
    numbers = set(net.config.list_of(key, int))
    if not numbers.issubset(range(net.layers)):
        raise net.config.invalid(key, f"a list of layers, which are numbered from 0 to {net.layers - 1}")
    return [index in numbers for index in range(net.layers)]
