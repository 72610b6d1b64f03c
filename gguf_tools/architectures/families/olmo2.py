"""OLMo 2: a norm after each block and none before, and query and key norms that span all heads."""

from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Norms
from gguf_tools.architectures.parts.rope import Rotary

OLMO2 = Decoder(
    "OLMo 2",
    "olmo2",
    ["Olmo2ForCausalLM"],
    ["olmo2"],
    defaults={"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 1e4},
    parts=[
        Fixed(sliding_window=None),  # OLMo 3 has the same tensors
        Attention(qk_norm="whole", divides=True),
        Rotary(),
        Norms(post_attention_norm="post_attention_layernorm"),
        FeedForward(),
        Norms(post_ffw_norm="post_feedforward_layernorm"),
    ],
    frame=Frame(untied=True),
)

FAMILIES = [OLMO2]
