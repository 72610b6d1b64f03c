"""Qwen2 and Qwen3, dense and with experts."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.classifiers import ScoringFrame
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.part import flag, integer
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import ALL_LAYERS_ROUTE
from gguf_tools.architectures.parts.windows import NoWindow, slides_in_some_layer, uses_window
from gguf_tools.model import Traits

DEFAULTS = {"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096}


QWEN2 = Decoder(
    "Qwen2",
    "qwen2",
    ["Qwen2ForCausalLM"],
    ["qwen2"],
    defaults=DEFAULTS,
    parts=[PRE_NORMS, Attention(bias=True, divides=True), Rotary(), NoWindow(slides_in_some_layer), FeedForward()],
    traits=Traits(is_70b=lambda model: model.count("block_count") == 80),
)
QWEN2_MOE = Decoder(
    "Qwen2-MoE",
    "qwen2moe",
    ["Qwen2MoeForCausalLM"],
    ["qwen2_moe"],
    defaults=DEFAULTS | {"num_experts_per_tok": 4, "num_key_value_heads": 16},
    parts=[
        PRE_NORMS,
        Attention(bias=flag("qkv_bias", True), divides=True),
        Rotary(),
        NoWindow(uses_window),
        Fixed(norm_topk_prob=False, decoder_sparse_step=1, mlp_only_layers=[]),
        Mixture(
            [
                Router(),
                Experts(),
                SharedExperts(integer("shared_expert_intermediate_size"), "shared_expert", gate="shared_expert_gate"),
            ]
        ),
    ],
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE | {"shared_expert_intermediate_size": 256},
)
QWEN3 = Decoder(
    "Qwen3",
    "qwen3",
    ["Qwen3ForCausalLM", "Qwen3ForSequenceClassification"],
    ["qwen3"],
    defaults=DEFAULTS | {"head_dim": 128},
    parts=[PRE_NORMS, Attention(qk_norm="head"), Rotary(), NoWindow(slides_in_some_layer), FeedForward()],
    frame=ScoringFrame(),
)
QWEN3_MOE = Decoder(
    "Qwen3-MoE",
    "qwen3moe",
    ["Qwen3MoeForCausalLM"],
    ["qwen3_moe"],
    defaults=DEFAULTS | {"norm_topk_prob": False, "num_experts_per_tok": 8},
    parts=[
        PRE_NORMS,
        Attention(qk_norm="head"),
        Rotary(),
        NoWindow(uses_window),
        Mixture([ALL_LAYERS_ROUTE, Router(), Experts()]),
    ],
    tiny=TINY_MIXTURE | {"norm_topk_prob": True},
)

FAMILIES = [QWEN2, QWEN2_MOE, QWEN3, QWEN3_MOE]
