"""Sliding windows, and other layers that are cheaper than full attention and alternate with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from gguf_tools.architectures.parts.part import Fact, Network, Part, integer, settle
from gguf_tools.storage import Settings

FULL, SLIDING = "full_attention", "sliding_attention"
USABLE_CONTEXT = 2047  # the smallest window of a published model that is run without it


@dataclass(frozen=True)
class NoWindow(Part):
    """For an architecture that llama.cpp runs without a sliding window, which is exact until the window fills."""

    is_used: Callable[[Network], bool] = lambda _: True  # by the source

    def state(self, net: Network) -> None:
        config = net.config
        window = config.integer("sliding_window", net.context, most=1 << 31) if self.is_used(net) else net.context
        if window >= net.context:
            return
        if window < USABLE_CONTEXT:
            way_out = f"To accept a context of that length, pass --set {config.path}max_position_embeddings={window}."
            raise config.unsupported("sliding_window", "llama.cpp runs this architecture without a window", way_out)
        net.source.warn(
            f"The context length is {window:,}, not {net.context:,}: llama.cpp runs this architecture without its "
            "sliding window, so longer texts would differ from the source."
        )
        net.context = window


@dataclass(frozen=True)
class SlidingWindow(Part):
    """Some layers slide. llama.cpp is `told` which by a list or by their period, or takes `period` for granted."""

    period: Fact[int]  # without layer_types, the last of every so many has full attention
    told: Literal["nothing", "period", "list"]
    size: Fact[int] = field(default=integer("sliding_window", most=1 << 31))

    def state(self, net: Network) -> None:
        period = settle(self.period, net.config)
        full = full_layers(net, SLIDING, period)
        net.keys["attention.sliding_window"] = settle(self.size, net.config)
        if self.told == "list":
            net.keys["attention.sliding_window_pattern"] = [not is_full for is_full in full]
        elif self.told == "period":
            net.keys["attention.sliding_window_pattern"] = period_of(net, full)
        elif full != _every(period, net.layers):
            raise net.config.unsupported("layer_types", f"llama.cpp has full attention in the last of every {period}")


def full_layers(net: Network, other: str, period: int) -> list[bool]:
    """Whether each layer has full attention. Without `layer_types`, the last of every `period` has."""
    kinds = net.config.list_of("layer_types", str)
    if not kinds:
        return _every(period, net.layers)
    if len(kinds) != net.layers or not {FULL, other}.issuperset(kinds):
        raise net.config.invalid("layer_types", f"a list of {net.layers} items, each {FULL} or {other}")
    return [kind == FULL for kind in kinds]


def period_of(net: Network, full: list[bool]) -> int:
    """For the architectures that llama.cpp describes with this one number."""
    if True not in full:
        raise net.config.unsupported("layer_types", "llama.cpp needs at least one layer of full attention")
    period = full.index(True) + 1
    if full != _every(period, len(full)):
        raise net.config.unsupported("layer_types", "llama.cpp needs full attention at regular intervals")
    return period


def _every(period: int, layers: int) -> list[bool]:
    return [(index + 1) % period == 0 for index in range(layers)]


def ropes_by_kind(config: Settings) -> Settings:
    """With a section for each kind of layer."""
    by_kind = config.section("rope_parameters")
    if flat := set(by_kind) - {FULL, SLIDING}:
        raise by_kind.unsupported(min(flat), f"it belongs under {FULL} or {SLIDING}")
    return by_kind
