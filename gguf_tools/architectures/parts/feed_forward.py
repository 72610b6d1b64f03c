"""The dense feed-forward block."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gguf_tools.architectures.parts.part import Fact, Network, Part, integer, linear, settle
from gguf_tools.architectures.scope import Scope, Slots

# The stored module of each projection.
GATED = {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"}
UNGATED = {"up": "up_proj", "down": "down_proj"}
NUMBERED_NAMES = {"gate": "w1", "up": "w3", "down": "w2"}
INNER_WIDTH = integer("intermediate_size")


@dataclass(frozen=True)
class FeedForward(Part):
    width: Fact[int] = INNER_WIDTH
    bias: Fact[bool] = False
    names: Mapping[str, str] = field(default_factory=GATED.copy)
    fused: str = ""  # the module that holds the gate above the up projection, which then share a slot too
    module: str = "mlp"

    def state(self, net: Network) -> None:
        net.keys["feed_forward_length"] = settle(self.width, net.config)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, inner, bias = layer.scope(self.module), settle(self.width, net.config), settle(self.bias, net.config)
        if self.fused:
            yield from linear(scope, self.fused, "ffn_up", 2 * inner, net.width, bias=bias)
        names = {"down": self.names["down"]} if self.fused else self.names
        yield from projections(scope, net.width, inner, names, bias=bias)


def projections(
    scope: Scope, width: int, inner: int, names: Mapping[str, str] = GATED, *, bias: bool = False, suffix: str = ""
) -> Slots:
    for role, name in names.items():
        yield from linear(scope, name, f"ffn_{role}{suffix}", *projection_shape(role, width, inner), bias=bias)


def projection_shape(role: str, width: int, inner: int) -> tuple[int, int]:
    return (width, inner) if role == "down" else (inner, width)
