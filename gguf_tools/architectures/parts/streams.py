"""Hyper-connections: several residual streams, which a small network reads and writes around each block."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.parts.part import Network, Part, integer
from gguf_tools.architectures.scope import Names, Scope, Slots
from gguf_tools.gguf_file import Metadata

STREAM_COUNT = integer("hc_mult", most=64)
MIXED_STREAMS = 4  # llama.cpp mixes no other number


@dataclass(frozen=True)
class Streams(Part):
    """Each name is how the three tensors of one such network begin. A layer that only drafts has one stream."""

    mixed: bool  # with each other too, by a matrix that Sinkhorn's iteration makes doubly stochastic
    attention: Names = "hc_attn_"
    feed_forward: Names = "hc_ffn_"
    head: str = "hc_head_"  # joins them after the last layer; without one, they end in their mean

    def state(self, net: Network) -> None:
        config, count = net.config, STREAM_COUNT(net.config)
        epsilon: Metadata = {"hyper_connection.epsilon": config.number("hc_eps")}
        net.keys["hyper_connection.count"] = count
        if self.head:
            net.keys |= epsilon
            net.slots |= _network(net, net.body, self.head, "output_hc", [count])
        if self.mixed:
            config.expect("hc_mult", MIXED_STREAMS)
            net.keys["hyper_connection.sinkhorn_iterations"] = config.integer("hc_sinkhorn_iters", most=1024)
            net.keys |= epsilon

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if index == net.layers:
            return
        count = STREAM_COUNT(net.config)
        outputs = [count, count, count * count] if self.mixed else [count, count]
        for slot, starts in ("hc_attn", self.attention), ("hc_ffn", self.feed_forward):
            yield from _network(net, layer, layer.stored(starts, "fn"), slot, outputs)


def _network(net: Network, scope: Scope, start: str, slot: str, outputs: Sequence[int]) -> Slots:
    """`outputs` has the size of each kind of them, and each kind has a scale."""
    inputs = STREAM_COUNT(net.config) * net.width
    for name, shape in {"fn": (sum(outputs), inputs), "base": (sum(outputs),), "scale": (len(outputs),)}.items():
        yield f"{slot}_{name}.weight", scope.take(start + name, *shape)
