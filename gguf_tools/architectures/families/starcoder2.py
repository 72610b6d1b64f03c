"""StarCoder 2: Llama's attention among GPT-2's norms, biases and feed-forward blocks."""

from gguf_tools.architectures.decoder import GELU, LAYER_NORM_EPSILON, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.windows import NoWindow

STARCODER2 = Decoder(
    "StarCoder 2",
    "starcoder2",
    ["Starcoder2ForCausalLM"],
    ["starcoder2"],
    spellings={"layer_norm_eps": "norm_epsilon"},
    defaults={
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        "num_key_value_heads": 2,
        "rope_theta": 1e4,
        "tie_word_embeddings": True,
    },
    parts=[
        Fixed(use_bias=True),
        NoWindow(),
        PRE_NORMS,
        Attention(bias=True, output_bias=True, divides=True),
        Rotary(),
        FeedForward(bias=True, names={"up": "c_fc", "down": "c_proj"}),
    ],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
)

FAMILIES = [STARCODER2]
