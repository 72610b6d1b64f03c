"""Jais 2: LayerNorm, a squared ReLU without a gate, and a bias on every projection."""

from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, SQUARED_RELU, TINY_UNGROUPED, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import UNGATED, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.heads import Ungrouped
from gguf_tools.architectures.parts.rope import Rotary

JAIS2 = Decoder(
    "Jais 2",
    "jais2",
    ["Jais2ForCausalLM"],
    ["jais2"],
    defaults={"layer_norm_eps": 1e-5, "max_position_embeddings": 8192, "rope_theta": 1e4},
    parts=[
        Fixed(attention_bias=True, mlp_bias=True),
        Ungrouped("llama.cpp's older builds need the biases of keys and values as wide as the model"),
        PRE_NORMS,
        Attention(bias=True, output_bias=True, divides=True),
        Rotary(),
        FeedForward(bias=True, names=UNGATED),
    ],
    activation=SQUARED_RELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
    tiny=TINY_UNGROUPED,
)

FAMILIES = [JAIS2]
