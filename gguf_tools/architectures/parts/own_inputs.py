"""Per-layer embeddings: beside the hidden state, each layer has an input of its own."""

from dataclasses import dataclass

from gguf_tools.architectures.parts.part import Network, Part, integer, linear
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.weights import concatenate

OWN_INPUT = integer("hidden_size_per_layer_input", 0, least=0)


@dataclass(frozen=True)
class OwnInputs(Part):
    text_only: bool = False  # the last tokens are those of images and sound, for which the table has no rows

    def state(self, net: Network) -> None:
        size, least = OWN_INPUT(net.config), -(-net.vocabulary // 2) if self.text_only else net.vocabulary
        rows = net.config.integer("vocab_size_per_layer_input", 262144, least=least)
        table = net.body.take("embed_tokens_per_layer.weight", rows, net.layers * size)
        if rows < net.vocabulary:  # zeros that are made of its own rows keep the table in its type
            table = concatenate([table, table.rows(range(net.vocabulary - rows)).times(0)])
        net.slots["per_layer_token_embd.weight"] = table.rows(range(net.vocabulary))
        net.slots |= linear(
            net.body, "per_layer_model_projection", "per_layer_model_proj", net.layers * size, net.width
        )
        net.slots |= net.norms(net.body, size, per_layer_proj_norm="per_layer_projection_norm")

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        yield from linear(layer, "per_layer_input_gate", "inp_gate", OWN_INPUT(net.config), net.width)
        yield from linear(layer, "per_layer_projection", "proj", net.width, OWN_INPUT(net.config))
        yield from net.norms(layer, net.width, post_norm="post_per_layer_input_norm")
