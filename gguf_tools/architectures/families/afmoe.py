"""Arcee's Trinity: gated attention, norms on both sides of every block, and rope only in the sliding layers."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_first
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts, as_wide_as
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Keys, Norms, When
from gguf_tools.architectures.parts.part import Network, Rule, integer, number
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import choice_bias, sigmoid_weights
from gguf_tools.architectures.parts.windows import SlidingWindow

PERIOD = 4  # of the layers that llama.cpp runs without rope
DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 16384,
    "num_dense_layers": 1,
    "num_experts_per_tok": 6,
    "num_shared_experts": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "sliding_window": 1024,
}
SHARED_COUNT = integer("num_shared_experts", least=0, most=limits.EXPERTS)


@Rule
def fixed_scale_and_period(net: Network) -> None:
    if not net.config.flag("mup_enabled", False):
        raise net.config.unsupported(
            "mup_enabled", "llama.cpp always multiplies the embedding by the root of its width"
        )
    if not net.config.list_of("layer_types", str):
        net.config.expect("global_attn_every_n_layers", PERIOD)


MIXTURE = Mixture(
    [
        Fixed(score_func="sigmoid", route_norm=True, n_group=1),
        Router("router.gate"),
        choice_bias("expert_bias"),
        Experts(),
        When([SharedExperts(as_wide_as(SHARED_COUNT), states_width=False)], SHARED_COUNT),
        Keys({"expert_shared_count": SHARED_COUNT}),
        sigmoid_weights(number("route_scale", 1.0)),
    ]
)

AFMOE = Decoder(
    "AFMoE (Trinity)",
    "afmoe",
    ["AfmoeForCausalLM"],
    ["afmoe"],
    defaults=DEFAULTS,
    parts=[
        fixed_scale_and_period,
        Norms(attn_norm="input_layernorm", post_attention_norm="post_attention_layernorm"),
        Attention(qk_norm="head", output_gate="gate_proj"),
        Rotary(),
        SlidingWindow(PERIOD, "nothing"),
        Norms(ffn_norm="pre_mlp_layernorm", post_ffw_norm="post_mlp_layernorm"),
        dense_first(integer("num_dense_layers", least=0, most=limits.LAYERS), FeedForward(), MIXTURE),
    ],
    tiny=TINY_MIXTURE | {"num_hidden_layers": PERIOD, "num_shared_experts": 1, "mup_enabled": True},
)

FAMILIES = [AFMOE]
