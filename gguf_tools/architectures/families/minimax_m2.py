"""MiniMax-M2: experts picked by a biased sigmoid, and query and key norms that span all heads."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Heads
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.part import Network, Rule
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_GATING, choice_bias
from gguf_tools.architectures.parts.windows import NoWindow

DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 196608,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "rope_theta": 5e6,
}


@Rule
def partial_full_attention(net: Network) -> None:
    size = Heads.read(net.config).size
    net.config.expect("attn_type_list", [1] * net.layers)
    net.config = net.config.with_defaults(
        partial_rotary_factor=net.config.integer("rotary_dim", size, most=size) / size
    )


MINIMAX_M2 = Decoder(
    "MiniMax-M2",
    "minimax-m2",
    ["MiniMaxM2ForCausalLM"],
    ["minimax_m2"],
    defaults=DEFAULTS,
    parts=[
        Fixed(use_qk_norm=True, qk_norm_type="per_layer"),
        Fixed(scoring_func="sigmoid", use_routing_bias=True, shared_intermediate_size=0),
        Keys({"expert_gating_func": SIGMOID_GATING}),
        partial_full_attention,
        PRE_NORMS,
        Attention(qk_norm="whole"),
        Rotary(partial=True),
        NoWindow(),
        Mixture(
            [choice_bias("e_score_correction_bias"), Router(), Experts(INNER_WIDTH, NUMBERED_NAMES)],
            ["block_sparse_moe", "mlp"],
        ),
    ],
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE,
)

FAMILIES = [MINIMAX_M2]
