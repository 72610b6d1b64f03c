"""Liquid's LFM2 and LFM3: gated short convolutions, with attention in every few layers."""

from collections.abc import Sequence
from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.families.lfm2_tower import LFM2_VISION
from gguf_tools.architectures.parts.attention import Attention, Heads, Modules
from gguf_tools.architectures.parts.dense_layers import dense_first
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES, FeedForward
from gguf_tools.architectures.parts.general import Adjusted, Fixed, Keys, Norms, When
from gguf_tools.architectures.parts.hybrid import Hybrid
from gguf_tools.architectures.parts.layer_lists import layer_types, listed_layers
from gguf_tools.architectures.parts.part import Network, Part, Rule, Tensors, flag, integer, linear
from gguf_tools.architectures.parts.proportional_rope import proportional_ropes
from gguf_tools.architectures.parts.recurrence import convolution
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_GATING
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING
from gguf_tools.architectures.scope import Scope, Slots, stand_in
from gguf_tools.architectures.wrapper import Wrapper
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

CONV = "conv"
KERNEL = integer("conv_L_cache", least=2)
SPELLINGS = {"rms_norm_eps": "norm_eps", "tie_word_embeddings": "tie_embedding"}
DEFAULTS = {
    "conv_L_cache": 3,
    "max_position_embeddings": 128000,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
    "vocab_size": 65536,
}
LFM3_ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1e6},
}


@Tensors
def short_convolution(net: Network, layer: Scope, _: int) -> Slots:
    scope = layer.scope("conv")
    yield from linear(scope, "in_proj", "shortconv.in_proj", 3 * net.width, net.width)
    yield "shortconv.conv.weight", convolution(scope, net.width, KERNEL(net.config), "conv")
    yield from linear(scope, "out_proj", "shortconv.out_proj", net.width, net.width)


def attends(net: Network) -> list[bool]:
    if "layer_types" in net.config:
        return [kind == FULL for kind in layer_types(net, CONV, FULL)]
    return listed_layers(net, "full_attn_idxs") if "full_attn_idxs" in net.config else [True] * net.layers


def adjusted_width(config: Settings) -> int:
    """The config may give the width of an ungated block with as many weights."""
    if not config.flag("block_auto_adjust_ff_dim", True):
        return INNER_WIDTH(config)
    width = 2 * config.integer("intermediate_size", least=2) // 3
    if "block_ffn_dim_multiplier" not in config:
        return width
    step = config.integer("block_multiple_of", 256)
    width = -(-int(config.number("block_ffn_dim_multiplier") * width) // step) * step
    if not 0 < width <= limits.WIDTH:
        raise config.invalid("block_ffn_dim_multiplier", f"such that the blocks are 1 to {limits.WIDTH:,} wide")
    return width


@Tensors
def expert_bias(net: Network, moe: Scope, _: int) -> Slots:
    count, is_used = expert_count(net.config), net.config.flag("use_expert_bias", True)
    yield "exp_probs_b.bias", moe.take("expert_bias", count) if is_used else stand_in("config.json", (count,))


def routed_scaling(net: Network, down: Weight) -> Weight:
    """llama.cpp reads no key for it in this architecture."""
    return down.times(net.config.number("routed_scaling_factor", 1.0))


def lfm3_kinds(net: Network) -> list[str]:
    if "layer_types" in net.config:
        return layer_types(net, CONV, FULL, SLIDING)
    return [CONV, *([SLIDING, CONV, FULL, CONV][index % 4] for index in range(1, net.layers))]


@Rule
def windows_and_ropes(net: Network) -> None:
    kinds, size = lfm3_kinds(net), Heads.read(net.config).size
    if not {FULL, SLIDING}.issubset(kinds):
        raise net.config.unsupported("layer_types", "llama.cpp runs LFM3 with both sliding and full attention")
    proportional_ropes(net, LFM3_ROPES, size, size)
    net.keys["attention.sliding_window"] = net.config.integer("sliding_window", most=1 << 31)
    net.keys["attention.sliding_window_pattern"] = [kind == SLIDING for kind in kinds]


@Tensors
def head_gates(net: Network, layer: Scope, _: int) -> Slots:
    gate = layer.locate("weight", "self_attn.gate_proj", "self_attn.g_proj")
    yield "attn_gate.weight", gate.take("weight", Heads.read(net.config).count, net.width)


NORMS = Norms(attn_norm="operator_norm", ffn_norm="ffn_norm")
SHORT_CONVOLUTION: Sequence[Part] = [Fixed(conv_bias=False), Keys({"shortconv.l_cache": KERNEL}), short_convolution]
MODULES = Modules(output="out_proj", q_norm="q_layernorm", k_norm="k_layernorm")
MIXERS = Hybrid(attends, [Attention(qk_norm="head", divides=True, names=MODULES), Rotary()], SHORT_CONVOLUTION)
DENSE = FeedForward(names=NUMBERED_NAMES, module="feed_forward")
MIXTURE = Mixture(
    [
        Fixed(norm_topk_prob=True),
        Router(),
        expert_bias,
        Adjusted([Experts(names=NUMBERED_NAMES)], {"ffn_down_exps.weight": routed_scaling}),
        Keys({"expert_gating_func": SIGMOID_GATING}),
    ],
    ["feed_forward"],
)
TINY_LFM2 = TINY | {"num_hidden_layers": 2, "layer_types": [CONV, FULL]}

LFM2 = Decoder(
    "LFM2",
    "lfm2",
    ["Lfm2ForCausalLM", "LFM2ForCausalLM"],
    ["lfm2"],
    spellings=SPELLINGS | {"intermediate_size": "block_ff_dim"},
    defaults=DEFAULTS | {"intermediate_size": 12288, "block_ffn_dim_multiplier": 1.0},
    parts=[Fixed(block_use_swiglu=True, use_pos_enc=True), NORMS, MIXERS, replace(DENSE, width=adjusted_width)],
    inner_width=None,
    # It is the final norm, but llama.cpp has named its slot after the stored name.
    frame=Frame(norm="", embedding_norm="embedding_norm"),
    tiny=TINY_LFM2,
)
LFM2_MOE = LFM2.variant(
    "LFM2-MoE",
    ["Lfm2MoeForCausalLM"],
    ["lfm2_moe"],
    architecture="lfm2moe",
    spellings=SPELLINGS,
    defaults=DEFAULTS | {"num_experts_per_tok": 4},
    parts=[NORMS, MIXERS, dense_first(integer("num_dense_layers", 2, least=0, most=limits.LAYERS), DENSE, MIXTURE)],
    tiny=TINY_MIXTURE | TINY_LFM2 | {"num_dense_layers": 1},
)
LFM3 = Decoder(
    "LFM3",
    "lfm3",
    ["Lfm3ForCausalLM"],
    ["lfm3"],
    spellings={"rms_norm_eps": "norm_eps"},
    defaults=DEFAULTS | {"conv_L_cache": 7, "head_dim": 128, "num_key_value_heads": 4, "sliding_window": 256},
    parts=[
        Fixed(use_attention_gate=True),
        NORMS,
        When(
            [Norms(post_attention_norm="post_operator_norm", post_ffw_norm="post_ffn_norm")],
            flag("use_sandwich_norm", True),
        ),
        Hybrid(
            lambda net: [kind != CONV for kind in lfm3_kinds(net)],
            [Attention(qk_norm="head"), head_gates, windows_and_ropes],
            SHORT_CONVOLUTION,
        ),
        DENSE,
    ],
    frame=Frame(norm="embedding_norm"),
    tiny=TINY | {"num_hidden_layers": 3, "layer_types": [CONV, FULL, SLIDING]},
)
TOWERS = [Tower("vision", ["vision_tower", "multi_modal_projector"], LFM2_VISION)]
LFM2_VL = Wrapper(
    "LFM2-VL",
    "lfm2",
    ["Lfm2VlForConditionalGeneration"],
    ["lfm2_vl", "lfm2-vl"],
    text_types=["lfm2", "lfm2_moe"],
    towers=TOWERS,
    tiny={"text_config": LFM2.tiny},
)
LFM3_VL = LFM2_VL.variant(
    "LFM3-VL",
    ["Lfm3VlForConditionalGeneration"],
    ["lfm3_vl"],
    architecture="lfm3",
    text_types=["lfm3"],
    tiny={"text_config": LFM3.tiny},
)

FAMILIES = [LFM2, LFM2_MOE, LFM2_VL, LFM3, LFM3_VL]
