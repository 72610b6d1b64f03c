"""Experts whose gate and up projections llama.cpp loads only as one tensor."""

from dataclasses import dataclass

from gguf_tools.architectures.parts.experts import Experts
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.weights import concatenate


@dataclass(frozen=True)
class JoinedExperts(Experts):
    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        apart = dict(super().slots(net, layer, index))
        yield "ffn_gate_up_exps.weight", concatenate([apart["ffn_gate_exps.weight"], apart["ffn_up_exps.weight"]])
        yield "ffn_down_exps.weight", apart["ffn_down_exps.weight"]
