"""Arcee's AFM: Llama, with a squared ReLU in place of the gate."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import UNGATED, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rotary

ARCEE = Decoder(
    "Arcee",
    "arcee",
    ["ArceeForCausalLM"],
    ["arcee"],
    defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "rope_theta": 1e4},
    parts=[PRE_NORMS, Attention(pair_halves=True), Rotary(FREQUENCY_SCALINGS), FeedForward(names=UNGATED)],
    activation=Fixed(hidden_act="relu2", mlp_bias=False),
)

FAMILIES = [ARCEE]
