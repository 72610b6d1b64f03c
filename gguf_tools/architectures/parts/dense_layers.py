"""Which layers of a mixture of experts have a dense block instead."""

from collections.abc import Callable

from gguf_tools import limits
from gguf_tools.architectures.parts.general import ByLayer, Keys
from gguf_tools.architectures.parts.layer_lists import LAYER_COUNT, each_layer
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer
from gguf_tools.storage import Settings

DENSE, SPARSE = "dense", "sparse"
LEADING_KEY = "first_k_dense_replace"
LEADING_COUNT = integer(LEADING_KEY, least=0, most=limits.LAYERS)


def dense_first(count: Callable[[Settings], int], dense: Part, mixture: Part) -> Part:
    """So many dense layers, and experts in the rest."""
    leading = Keys({"leading_dense_block_count": count})
    return ByLayer(lambda net, index: index < count(net.config), {True: [dense, leading], False: [mixture]})


def dense_anywhere(dense: Part, mixture: Part, *, drafts_are_dense: bool) -> Part:
    """For the architectures in which llama.cpp goes by a layer's tensors, so that any order will do."""

    def is_dense(net: Network, index: int) -> bool:
        return _listed(net.config)[index] if index < net.layers else drafts_are_dense

    return ByLayer(is_dense, {True: [dense], False: [mixture]})


def leading_dense(config: Settings) -> int:
    """For the architectures of which llama.cpp knows only how many layers are dense."""
    dense = _listed(config)
    if any(dense[sum(dense) :]):
        raise config.unsupported("mlp_layer_types", "llama.cpp needs the dense layers to come first")
    return sum(dense)


@Rule
def dense_as_listed(net: Network) -> None:
    """Where transformers goes by mlp_layer_types, it takes the place of the count for the parts after this one."""
    if net.config.list_of("mlp_layer_types", str):
        net.config = net.config.with_values(**{LEADING_KEY: leading_dense(net.config)})


@Rule
def no_dense_layers(net: Network) -> None:
    if set(net.config.list_of("mlp_layer_types", str)) - {SPARSE}:
        raise net.config.unsupported("mlp_layer_types", "llama.cpp runs this architecture with experts in every layer")


def dense_where(config: Settings, is_dense: Callable[[int], bool]) -> list[str]:
    """A default for mlp_layer_types."""
    return [DENSE if is_dense(index) else SPARSE for index in range(LAYER_COUNT(config))]


def dense_by_frequency(config: Settings, leading: int) -> list[str]:
    """From moe_layer_freq, which has a zero for each dense layer. Without it, so many `leading` layers are."""
    routes = each_layer(config, "moe_layer_freq", int, 0, 1)
    return dense_where(config, lambda index: not routes[index] if routes else index < leading)


def _listed(config: Settings) -> list[bool]:
    kinds = each_layer(config, "mlp_layer_types", str, DENSE, SPARSE)
    if not kinds:
        raise config.invalid("mlp_layer_types", f"a list with {DENSE} or {SPARSE} for each layer")
    return [kind == DENSE for kind in kinds]
