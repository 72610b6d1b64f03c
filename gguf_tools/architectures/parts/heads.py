"""What some architectures do with single heads."""

from collections.abc import Callable
from dataclasses import dataclass

from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.part import Network, Part
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.weights import Weight


@dataclass(frozen=True)
class Ungrouped(Part):
    """Each head of queries needs keys and values of its own."""

    why: str

    def state(self, net: Network) -> None:
        heads = Heads.read(net.config)
        if heads.kv_count != heads.count:
            raise net.config.unsupported("num_key_value_heads", self.why)


@dataclass(frozen=True)
class NormOfEachHead(Part):
    """Of queries and of keys, as one matrix for each."""

    take: Callable[[Scope, str, int, int], Weight]  # given a layer, "q" or "k", and the heads' count and size

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        heads = Heads.read(net.config)
        for letter, count in ("q", heads.count), ("k", heads.kv_count):
            yield f"attn_{letter}_norm.weight", self.take(layer, letter, count, heads.size)
