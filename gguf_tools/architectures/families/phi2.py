"""Phi-1 and Phi-2: attention and the feed-forward block side by side, and a bias on everything, the head too."""

from gguf_tools.architectures.decoder import GELU, LAYER_NORM_EPSILON, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PARALLEL_NORM, Fixed
from gguf_tools.architectures.parts.rope import Rotary

PHI2 = Decoder(
    "Phi-1 and Phi-2",
    "phi2",
    ["PhiForCausalLM"],
    ["phi"],
    defaults={"layer_norm_eps": 1e-5, "max_position_embeddings": 2048, "partial_rotary_factor": 0.5, "rope_theta": 1e4},
    parts=[
        Fixed(qk_layernorm=False),
        PARALLEL_NORM,
        Attention(bias=True, output_bias=True, divides=True, names=Modules(output="dense")),
        Rotary(partial=True),
        FeedForward(bias=True, names={"up": "fc1", "down": "fc2"}),
    ],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
    frame=Frame(norm="final_layernorm", untied=True, head_bias=True),
)

FAMILIES = [PHI2]
