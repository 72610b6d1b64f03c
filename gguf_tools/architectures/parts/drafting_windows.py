"""Layers for multi-token prediction in models with windows: there may be several, and each has an item in the lists."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from gguf_tools.architectures.parts.mtp import NOT_WANTED
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.windows import FULL, SLIDING, full_layers
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings

MOST_DRAFT_LAYERS = 16


def draft_count(config: Settings, default: int = 0) -> int:
    key = config.spelling("num_nextn_predict_layers", "num_mtp_layers")
    return config.integer(key, default, least=0, most=MOST_DRAFT_LAYERS)


def slides(net: Network, index: int, drafts_slide: bool = True) -> bool:
    """Whether a layer has a window. `drafts_slide` holds for those that draft, unless mtp_layer_types has them."""
    if index < net.layers:
        return not net.once(_full)[index]
    kinds = net.config.list_of("mtp_layer_types", str)[index - net.layers :]
    if not {FULL, SLIDING}.issuperset(kinds):
        raise net.config.invalid("mtp_layer_types", f"a list in which each item is {FULL} or {SLIDING}")
    return kinds[0] == SLIDING if kinds else drafts_slide


def _full(net: Network) -> list[bool]:
    return full_layers(net, SLIDING, 1)


def add_draft_layers(
    net: Network,
    places: Sequence[Scope],
    slots: Callable[[Scope, int], Slots],
    lists: Callable[[Network, int], Metadata],
) -> None:
    """Appends as many as are stored. `slots` gets a layer's place and index, and `lists` the count of all layers."""
    stored = list(takewhile(lambda place: place.holds_any(declared=True), places))
    if not net.source.ledger.mtp:
        for place in stored:
            place.drop("", NOT_WANTED)
    elif stored:
        for index, place in enumerate(stored, net.layers):
            net.slots |= {f"blk.{index}.{name}": weight for name, weight in slots(place, index)}
        blocks = net.layers + len(stored)
        net.keys |= {"block_count": blocks, "nextn_predict_layers": len(stored)} | lists(net, blocks)
