"""What the models share in which every token sees the whole text, and which give vectors and no logits."""

from dataclasses import dataclass

from gguf_tools.architectures.decoder import Frame
from gguf_tools.architectures.parts.general import Keys
from gguf_tools.architectures.parts.part import Network, Part
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits

BOTH_WAYS = Keys({"attention.causal": False})
ONLY_EMBEDS = Traits(only_embeds=True)
PRETRAINING = "the head of pretraining, which llama.cpp does not run"


@dataclass(frozen=True)
class Headless(Frame):
    """`heads` are left out."""

    def ends(self, net: Network) -> Slots:
        table = net.body.locate("weight", *self.embeddings)
        yield "token_embd.weight", table.take("weight", net.vocabulary, net.width)
        norms = {"token_embd_norm": self.embedding_norm, "output_norm": self.norm}
        yield from net.norms(net.body, net.width, **{slot: name for slot, name in norms.items() if name})
        for head in self.heads:
            net.source.drop(f"{head}.", PRETRAINING)


class LayerNorms(Part):
    """Each keyword is a slot, and its value the stored module."""

    def __init__(self, **names: str) -> None:
        self.names = names

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        for slot, name in self.names.items():
            yield from layer_norm(layer.scope(name), slot, net.width)


def layer_norm(scope: Scope, slot: str, width: int) -> Slots:
    """The first checkpoints have TensorFlow's names."""
    weight, bias = ("gamma", "beta") if scope.has("gamma") else ("weight", "bias")
    yield f"{slot}.weight", scope.take(weight, width)
    yield f"{slot}.bias", scope.take(bias, width)
