"""Apertus: norms on queries and keys, and an activation, xIELU, that has learned four numbers in each layer."""

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import UNGATED, FeedForward
from gguf_tools.architectures.parts.general import Fixed, Norms
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rotary
from gguf_tools.architectures.scope import Scope
from gguf_tools.model import Model
from gguf_tools.storage import Reader, Settings

DEFAULT_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "original_max_position_embeddings": 8192,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
XIELU = "alpha_n", "alpha_p", "beta", "eps"


@Rule
def learned_activation(net: Network) -> None:
    """llama.cpp takes its numbers from keys, so they are read while planning."""
    with Reader() as reader:
        for name in XIELU:
            stored = [net.body.take(f"layers.{index}.mlp.act_fn.{name}", 1) for index in net.stored_layers]
            net.keys[f"xielu.{name}"] = [weight.load(reader).item() for weight in stored]


class Apertus(Decoder):
    def describe(self, source: Scope, config: Settings) -> Model:
        """The activation's keys are not under the architecture's name."""
        model = super().describe(source, config)
        for name in XIELU:
            model.metadata[f"xielu.{name}"] = model.metadata.pop(f"{self.architecture}.xielu.{name}")
        return model


APERTUS = Apertus(
    "Apertus",
    "apertus",
    ["ApertusForCausalLM"],
    ["apertus"],
    defaults={"max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "rope_theta": 1.2e7},
    parts=[
        Norms(attn_norm="attention_layernorm", ffn_norm="feedforward_layernorm"),
        Attention(qk_norm="head"),
        Rotary(FREQUENCY_SCALINGS, default=DEFAULT_ROPE),
        FeedForward(names=UNGATED),
        learned_activation,
    ],
    activation=Fixed(hidden_act="xielu", qk_norm=True, post_norm=False, mlp_bias=False),
    frame=Frame(untied=True),
)

FAMILIES = [APERTUS]
