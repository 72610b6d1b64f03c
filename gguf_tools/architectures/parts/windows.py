"""Sliding windows, and other layers that are cheaper than full attention and alternate with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.layer_lists import LAYER_COUNT, layer_types
from gguf_tools.architectures.parts.part import Fact, Network, Part, Rule, integer, settle
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, Rope, Scaling, read_rope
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


def uses_window(net: Network) -> bool:
    return net.config.flag("use_sliding_window", False)


def slides_in_some_layer(net: Network) -> bool:
    """Where only the layers from max_window_layers on have the window."""
    if uses_window(net) and (kinds := net.config.list_of("layer_types", str)):
        return set(kinds) != {FULL}
    return uses_window(net) and net.config.integer("max_window_layers", 28, least=0) < net.layers


@dataclass(frozen=True)
class SlidingWindow(Part):
    """Some layers slide. llama.cpp is `told` which by a list or by their period, or takes `period` for granted."""

    period: Fact[int]  # without layer_types, the last of every so many has full attention
    told: Literal["nothing", "period", "list"]
    size: Fact[int] = field(default=integer("sliding_window", most=1 << 31))
    optional: bool = False  # llama.cpp also runs the architecture with no sliding layer

    def full(self, net: Network) -> list[bool]:
        return full_layers(net, SLIDING, settle(self.period, net.config))

    def state(self, net: Network) -> None:
        period, full = settle(self.period, net.config), self.full(net)
        if all(full) and self.optional:
            return
        if all(full):
            raise net.config.unsupported("layer_types", "llama.cpp needs at least one sliding layer")
        net.keys["attention.sliding_window"] = settle(self.size, net.config)
        if self.told == "list":
            net.keys["attention.sliding_window_pattern"] = [not is_full for is_full in full]
        elif self.told == "period":
            net.keys["attention.sliding_window_pattern"] = period_of(net, full)
        elif full != _every(period, net.layers):
            raise net.config.unsupported("layer_types", f"llama.cpp has full attention in the last of every {period}")


@dataclass(frozen=True)
class TwoRopes(Part):
    """A window, and a rope for each kind of layer. llama.cpp scales only that of the full layers."""

    window: SlidingWindow
    bases: tuple[float, float]  # of full and of sliding layers, where the config gives none
    sliding_base_key: str = "rope_local_base_freq"  # as transformers 4 spells it, beside rope_theta
    scalings: Mapping[str, Scaling] = field(default_factory=BASIC_SCALINGS.copy)
    partial: bool = False
    shares_gain: bool = True  # llama.cpp applies the full layers' attention factor to the sliding ones too

    def state(self, net: Network) -> None:
        rope = self.full_rope(net.config)
        rope.add_to(net)
        if not all(self.window.full(net)):
            if self.shares_gain and "rope.scaling.attn_factor" in rope.metadata:
                key = rope.parameters.spelling("attention_factor", "mscale")
                raise rope.parameters.unsupported(key, "llama.cpp would apply it to the sliding layers too")
            sliding = self.sliding_rope(net.config)
            net.keys["rope.freq_base_swa"] = sliding.base
            if self.partial:
                net.keys["rope.dimension_count_swa"] = sliding.width
        self.window.state(net)

    def full_rope(self, config: Settings) -> Rope:
        own = ropes_by_kind(config).section(FULL)
        parameters = (config.section("rope_scaling") or own).with_defaults(
            rope_theta=own.number("rope_theta", config.number("rope_theta", self.bases[0])),
            partial_rotary_factor=own.values.get("partial_rotary_factor"),
        )
        return read_rope(config, Heads.read(config).size, self.scalings, parameters=parameters, partial=self.partial)

    def sliding_rope(self, config: Settings) -> Rope:
        base = config.number(self.sliding_base_key, self.bases[1])
        parameters = ropes_by_kind(config).section(SLIDING).with_defaults(rope_theta=base)
        return read_rope(config, Heads.read(config).size, {}, parameters=parameters, partial=self.partial)


def full_where(is_full: Callable[[int, int], bool]) -> Callable[[Settings], list[str]]:
    """A default for layer_types that is no plain period. `is_full` gets a layer's index and the count of layers."""

    def kinds(config: Settings) -> list[str]:
        count = LAYER_COUNT(config)
        return [FULL if is_full(index, count) else SLIDING for index in range(count)]

    return kinds


def full_layers(net: Network, other: str, period: int) -> list[bool]:
    """Whether each layer has full attention. Without `layer_types`, the last of every `period` has."""
    if not net.config.list_of("layer_types", str):
        return _every(period, net.layers)
    return [kind == FULL for kind in layer_types(net, FULL, other)]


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


@Rule
def flat_rope_is_full(net: Network) -> None:
    """Where rope_parameters has no section for a kind of layer, it is the rope of the full ones."""
    parameters = net.config.section("rope_parameters")
    if parameters and FULL not in parameters and SLIDING not in parameters:
        net.config = net.config.with_values(rope_parameters={FULL: parameters.values})
