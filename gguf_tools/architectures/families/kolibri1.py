"""Kolibri 1: norms on both sides of every block, rope only in the sliding layers, and a bias on the router's logits."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys, Norms, Renamed
from gguf_tools.architectures.parts.part import flag, integer
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_GATING, choice_bias
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow

DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 262144,
    "num_experts_per_tok": 6,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "sliding_window": 513,
}
POST_NORMS_AND_BIAS = Renamed(
    [Norms(post_attention_norm="post_attn_norm", post_ffw_norm="post_ffn_norm"), choice_bias("moe.router.expert_bias")],
    "post_mlp_layernorm.weight",
    [
        Norms(post_attention_norm="post_self_attn_layernorm", post_ffw_norm="post_mlp_layernorm"),
        choice_bias("mlp.gate.e_score_correction_bias"),
    ],
)
ROUTING = Keys(
    {"expert_shared_count": 1, "expert_gating_func": SIGMOID_GATING, "expert_weights_norm": flag("norm_topk_prob")}
)

KOLIBRI = Decoder(
    "Kolibri 1",
    "kolibri1",
    ["Kolibri1ForCausalLM"],
    ["kolibri1"],
    defaults=DEFAULTS,
    parts=[
        PRE_NORMS,
        POST_NORMS_AND_BIAS,
        Attention(qk_norm="head"),
        Rotary(),
        SlidingWindow(5, "list"),
        Mixture([Router(), Experts(), SharedExperts(integer("shared_expert_intermediate_size", 512)), ROUTING]),
    ],
    inner_width=EXPERT_WIDTH,
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE
    | {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL], "shared_expert_intermediate_size": 256},
)

FAMILIES = [KOLIBRI]
