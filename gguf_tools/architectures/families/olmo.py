"""The first OLMo, whose norms have no weights, and OLMoE."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, TINY_UNGROUPED, TORCH_EPSILON, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import CLAMPED_QKV, PRE_NORMS, Fixed
from gguf_tools.architectures.parts.heads import Ungrouped
from gguf_tools.architectures.parts.rope import Rotary

OLMO = Decoder(
    "OLMo",
    "olmo",
    ["OlmoForCausalLM", "OLMoForCausalLM"],
    ["olmo"],
    defaults={"max_position_embeddings": 2048, "rope_theta": 1e4},
    parts=[Attention(pair_halves=True, divides=True), CLAMPED_QKV, Rotary(), FeedForward()],
    epsilon=TORCH_EPSILON,
    frame=Frame(norm=""),
)
OLMOE = Decoder(
    "OLMoE",
    "olmoe",
    ["OlmoeForCausalLM"],
    ["olmoe"],
    defaults={"max_position_embeddings": 4096, "num_experts_per_tok": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e4},
    parts=[
        Fixed(clip_qkv=None, norm_topk_prob=False),
        Ungrouped("llama.cpp's norm of the keys is as wide as the model"),
        PRE_NORMS,
        Attention(qk_norm="whole", divides=True),
        Rotary(),
        Mixture([Router(), Experts(INNER_WIDTH)]),
    ],
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE | TINY_UNGROUPED,
)

FAMILIES = [OLMO, OLMOE]
