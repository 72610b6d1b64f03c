"""Hy3: Qwen3's attention, and a shared expert beside routed ones that are picked by a biased sigmoid."""

from functools import partial

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_anywhere, dense_where
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts, as_wide_as
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import flag, integer, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SHARED_COUNT, choice_bias, sigmoid_weights
from gguf_tools.model import Traits

LEADING_DENSE = integer("first_k_dense_replace", 1, least=0, most=limits.LAYERS)
DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "mlp_layer_types": lambda config: dense_where(config, lambda index: index < LEADING_DENSE(config)),
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 11158840.0,
    "router_scaling_factor": 2.826,
}


# The first of two names is the published one, and the second transformers' own.
MIXTURE = Mixture(
    [
        Fixed(moe_router_use_sigmoid=True, moe_router_enable_expert_bias=True),
        Router(("router.gate", "gate")),
        choice_bias(("expert_bias", "e_score_correction_bias"), slot="exp_probs_b"),
        Experts(),
        SharedExperts(as_wide_as(SHARED_COUNT), ("shared_mlp", "shared_experts")),
        sigmoid_weights(number("router_scaling_factor"), flag("route_norm", True)),
    ]
)

HY_V3 = Decoder(
    "Hy3",
    "hy_v3",
    ["HYV3ForCausalLM"],
    ["hy_v3"],
    spellings={"n_shared_experts": "num_shared_experts"},
    defaults=DEFAULTS,
    parts=[
        Fixed(qk_norm=True, mlp_bias=False),
        PRE_NORMS,
        Attention(qk_norm="head"),
        Rotary(),
        dense_anywhere(FeedForward(), MIXTURE, drafts_are_dense=False),
    ],
    mtp=partial(one_more_layer, final_norm="final_layernorm"),
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_SIGMOID | {"num_nextn_predict_layers": 1},
)

FAMILIES = [HY_V3]
