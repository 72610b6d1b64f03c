"""Tensors that a publisher stores under one name, and transformers 5 may save under another."""

from collections.abc import Sequence
from dataclasses import dataclass

from gguf_tools.architectures.parts.part import Group, Network, Part
from gguf_tools.architectures.scope import Scope, Slots


@dataclass(frozen=True)
class Renamed(Group):
    """Its parts have the published names. In a layer that holds `witness`, the `saved` ones fill the same slots."""

    witness: str
    saved: Sequence[Part]

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        return Group(self.saved if layer.has(self.witness) else self.parts).slots(net, layer, index)
