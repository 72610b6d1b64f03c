"""Hunyuan, dense, with experts and with a vision tower. Its queries and keys are normalized after they rotate."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts, as_wide_as
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.part import Group, Network, Rule, integer
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, LARGEST_FACTOR, Rope, Rotary, Scaling
from gguf_tools.architectures.parts.sections import SectionedRotary
from gguf_tools.architectures.parts.towers import Tower

DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 1e4}
PER_LAYER = "num_experts", "moe_topk", "moe_intermediate_size", "num_shared_expert"
SHARED_COUNT = integer("num_shared_expert", 1, most=limits.EXPERTS)
# Published configs have YaRN's keys too, which nothing reads beside alpha.
ALPHA_KEYS = {"alpha", "factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim"}


def _raise_base(rope: Rope) -> None:
    """Without alpha, this is the usual dynamic scaling, which sets in only beyond the context."""
    alpha = rope.parameters.number("alpha", 1.0)
    rope.base *= alpha ** (rope.width / max(rope.width - 2, 1))
    if not 1 < rope.base < LARGEST_FACTOR:
        raise rope.parameters.invalid("alpha", f"such that the rope's base stays between 1 and {LARGEST_FACTOR:g}")


def _state_raised_base(rope: Rope) -> None:
    _raise_base(rope)
    rope.metadata["rope.freq_base"] = rope.base


def _state_alpha(rope: Rope) -> None:
    """llama.cpp raises the base by itself."""
    _raise_base(rope)
    rope.metadata["rope.scaling.alpha"] = rope.parameters.number("alpha", 1.0)


@Rule
def same_in_every_layer(net: Network) -> None:
    """For the parts after this one, a number takes the place of each list."""
    for key in PER_LAYER:
        if isinstance(net.config.values.get(key), list):
            values = set(net.config.list_of(key, int))
            if len(values) != 1:
                raise net.config.unsupported(key, "llama.cpp needs one value for all layers")
            net.config = net.config.with_values(**{key: values.pop()})


ATTENTION = Group(
    [
        # Only the publisher's own code has these switches.
        Fixed(use_cla=False, use_mla=False, use_qk_norm=True, use_rotary_pos_emb=True, norm_type=("rms", "hf_rms")),
        Fixed(mlp_bias=False, add_classification_head=False),
        PRE_NORMS,
        Attention(qk_norm="head", names=Modules(q_norm="query_layernorm", k_norm="key_layernorm")),
    ]
)
ROTARY = Rotary(BASIC_SCALINGS | {"dynamic": Scaling(_state_raised_base, ALPHA_KEYS)})
SECTIONED = SectionedRotary(
    Rotary(dict.fromkeys(("dynamic", "xdrope"), Scaling(_state_alpha, ALPHA_KEYS))),
    (16, 16, 16, 16),
    ("mrope_section", "xdrope_section"),
)
MIXTURE = Mixture(
    [
        same_in_every_layer,
        Fixed(norm_topk_prob=True, routed_scaling_factor=1, group_limited_greedy=False, moe_drop_tokens=False),
        Fixed(use_mixed_mlp_moe=True, moe_layer_num_skipped=0),
        Router("gate.wg"),
        Experts(used_key="moe_topk"),
        SharedExperts(as_wide_as(SHARED_COUNT), "shared_mlp"),
        Keys({"feed_forward_length": EXPERT_WIDTH, "expert_shared_count": SHARED_COUNT}),
    ]
)

HUNYUAN = Decoder(
    "Hunyuan",
    "hunyuan-dense",
    ["HunYuanDenseV1ForCausalLM"],
    ["hunyuan_v1_dense"],
    spellings={"head_dim": ("head_dim", "attention_head_dim")},
    defaults=DEFAULTS,
    parts=[ATTENTION, ROTARY, FeedForward()],
)
HUNYUAN_MOE = HUNYUAN.variant(
    "Hunyuan MoE",
    ["HunYuanMoEV1ForCausalLM"],
    ["hunyuan_v1_moe"],
    architecture="hunyuan-moe",
    defaults=DEFAULTS | {"moe_topk": 1, "moe_intermediate_size": INNER_WIDTH},
    parts=[ATTENTION, ROTARY, MIXTURE],
    inner_width=None,
    tiny=TINY_MIXTURE | {"moe_topk": 2},
)
HUNYUAN_VL = HUNYUAN.variant(
    "HunyuanOCR",
    ["HunYuanVLForConditionalGeneration"],
    ["hunyuan_vl", "hunyuan_vl_text"],
    architecture="hunyuan_vl",
    defaults=DEFAULTS | {"tie_word_embeddings": True},
    parts=[ATTENTION, SECTIONED, FeedForward()],
    towers=[Tower("vision", ["vit", "vision_tower"])],
    tiny=TINY | {"rope_scaling": {"type": "xdrope", "alpha": 1000.0, "xdrope_section": [8, 8, 8, 8]}},
)

FAMILIES = [HUNYUAN, HUNYUAN_MOE, HUNYUAN_VL]
