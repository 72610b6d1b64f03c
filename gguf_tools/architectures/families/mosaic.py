"""MPT and DBRX, which MosaicML's llm-foundry trained. Their configs have a section for each kind of block."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import GELU, LAYER_NORM_EPSILON, TINY, TORCH_EPSILON, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Modules
from gguf_tools.architectures.parts.experts import Experts, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, UNGATED, FeedForward
from gguf_tools.architectures.parts.general import CLAMPED_QKV, Fixed, Keys, Norms
from gguf_tools.architectures.parts.part import Network, Rule, Tensors
from gguf_tools.architectures.parts.rope import Rope, Rotary
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import stack

SPELLINGS = {
    "clip_qkv": "attn_config.clip_qkv",
    "hidden_act": "ffn_config.ffn_act_fn.name",
    "hidden_size": "d_model",
    "intermediate_size": "ffn_config.ffn_hidden_size",
    "max_position_embeddings": "max_seq_len",
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
    "num_key_value_heads": "attn_config.kv_n_heads",
}
NAMES = Modules(output="out_proj")
MPT_ATTENTION_KEYS = [
    "alibi",
    "alibi_bias_max",
    "attn_logit_softcapping",
    "attn_type",
    "prefix_lm",
    "qk_gn",
    "qk_ln",
    "rope",
]


def has_biases(config: Settings) -> bool:
    return not config.flag("no_bias", True)


def mpt_inner_width(config: Settings) -> int:
    width = int(config.number("expansion_ratio", 4.0) * config.integer("hidden_size"))
    if not 0 < width <= limits.WIDTH:
        raise config.invalid("expansion_ratio", f"such that the inner width is from 1 to {limits.WIDTH:,}")
    return width


def mpt_kv_heads(config: Settings) -> int:
    return 1 if config.text("attn_type", "") == "multiquery_attention" else config.integer("num_attention_heads")


def alibi_bias(config: Settings) -> float:
    return config.number("alibi_bias_max", 8.0) if config.flag("alibi", True) else 0.0


def positions(config: Settings) -> str:
    return "wpe" if config.flag("learned_pos_emb", True) and not alibi_bias(config) else ""


@Rule
def no_norms_of_queries(net: Network) -> None:
    if net.config.flag("qk_ln", False):
        raise net.config.unsupported("qk_ln", "llama.cpp aborts when it comes to these norms in this architecture")


@Tensors
def dbrx_experts(net: Network, layer: Scope, index: int) -> Slots:
    """One matrix has the rows of all experts, and the down projection is transposed."""
    count, inner = expert_count(net.config), INNER_WIDTH(net.config)
    for role, name in {"gate": "w1", "up": "v1", "down": "w2"}.items():
        experts = stack(layer.take(f"ffn.experts.mlp.{name}", count * inner, net.width).split(*[inner] * count))
        yield f"ffn_{role}_exps.weight", experts.transpose() if role == "down" else experts


@Rule
def weights_add_up_to_one(net: Network) -> None:
    """The key is the order of a norm, and an explicit null asks for none."""
    key, section = "moe_normalize_expert_weights", net.config.section("ffn_config")
    if section.values.get(key, 1) != 1:
        raise section.unsupported(key, "llama.cpp makes the picked experts' weights add up to one")


def one_base(net: Network, rope: Rope) -> None:
    section = net.config.section("attn_config")
    if (base := section.number("rope_theta", rope.base)) != rope.base:
        way_out = f"For the one that DBRX was published with, pass --set rope_parameters.rope_theta={base:g}."
        raise section.unsupported("rope_theta", f"transformers 5 takes {rope.base:g} from rope_parameters", way_out)


MPT = Decoder(
    "MPT",
    "mpt",
    ["MPTForCausalLM", "MptForCausalLM"],
    ["mpt"],
    spellings={
        **SPELLINGS,
        **{key: f"attn_config.{key}" for key in (*MPT_ATTENTION_KEYS, "sliding_window_size", "softmax_scale")},
        "layer_norm_eps": ("norm_eps", "layer_norm_epsilon"),
    },
    defaults={
        "intermediate_size": mpt_inner_width,
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": 2048,
        "num_key_value_heads": mpt_kv_heads,
        "tie_word_embeddings": True,
    },
    parts=[
        Fixed(logit_scale=None, final_logit_softcapping=None, block_overrides=None),
        Fixed(prefix_lm=False, qk_gn=False, rope=False, sliding_window_size=-1),
        Fixed(softmax_scale=None, attn_logit_softcapping=None, norm_type=("low_precision_layernorm", "layernorm")),
        no_norms_of_queries,
        Norms(attn_norm="norm_1", ffn_norm="norm_2"),
        Attention(
            bias=has_biases,
            output_bias=has_biases,
            divides=True,
            fused="Wqkv",
            module="attn",
            names=NAMES,
        ),
        CLAMPED_QKV,
        Keys({"attention.max_alibi_bias": alibi_bias}),
        FeedForward(bias=has_biases, names=UNGATED, module="ffn"),
    ],
    activation=GELU,
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=has_biases,
    frame=Frame(["transformer", ""], ["wte"], ["blocks"], "norm_f", positions=positions),
    tiny=TINY | {"no_bias": False},
)
DBRX = Decoder(
    "DBRX",
    "dbrx",
    ["DbrxForCausalLM"],
    ["dbrx"],
    spellings={
        **SPELLINGS,
        "num_experts": "ffn_config.moe_num_experts",
        "num_experts_per_tok": "ffn_config.moe_top_k",
        "rope_theta": "attn_config.rope_theta",
    },
    defaults={"max_position_embeddings": 2048, "num_experts_per_tok": 1, "num_key_value_heads": 1, "rope_theta": 1e4},
    parts=[
        Norms(attn_norm="norm_attn_norm.norm_1", attn_output_norm="norm_attn_norm.norm_2"),
        Attention(divides=True, fused="Wqkv", module="norm_attn_norm.attn", names=NAMES),
        CLAMPED_QKV,
        Rotary(then=one_base),
        Router("ffn.router.layer"),
        weights_add_up_to_one,
        Rule(Experts(INNER_WIDTH).state),
        dbrx_experts,
    ],
    epsilon=TORCH_EPSILON,
    frame=Frame(["transformer", ""], ["wte"], ["blocks"], "norm_f", untied=True),
    tiny=TINY | {"ffn_config": {"moe_num_experts": 4, "moe_top_k": 2}},
)

FAMILIES = [MPT, DBRX]
