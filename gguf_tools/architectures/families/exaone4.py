"""EXAONE 4, 4.5 and K-EXAONE. Where some layers slide, only those have a rope."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.experts import as_wide_as
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys, Norms
from gguf_tools.architectures.parts.mtp import layer_apart, without_mtp
from gguf_tools.architectures.parts.part import Group, Network, Part, Rule
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rotary
from gguf_tools.architectures.parts.routing import SHARED_COUNT, SIGMOID_MIXTURE
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import SLIDING, full_layers, period_of
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

DEFAULTS = {
    "max_position_embeddings": 2048,
    "num_key_value_heads": 32,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "sliding_window": 4096,
}
MOE_DEFAULTS = DEFAULTS | {
    "first_k_dense_replace": 1,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "routed_scaling_factor": 2.5,
    "topk_group": 1,
}
USUAL_PERIOD = 4  # which llama.cpp takes for granted
LAYERS_OF_32B = 64


def _declared_period(config: Settings) -> int:
    """Published configs spell it out: L for each local layer, and G for the global one."""
    key = "sliding_window_pattern"
    if not isinstance(letters := config.values.get(key), str):
        return config.integer(key, USUAL_PERIOD, most=limits.LAYERS)
    if letters.lstrip("L") != "G":
        raise config.unsupported(key, "llama.cpp needs full attention at regular intervals")
    return len(letters)


@Rule
def window(net: Network) -> None:
    config = net.config
    if "sliding_window" not in config:
        raise config.unsupported("sliding_window", "llama.cpp runs this model only with one, and no rope outside it")
    size = config.integer("sliding_window", most=1 << 31)
    if not {0, size}.issuperset(config.list_of("sliding_windows", int)):
        raise config.unsupported("sliding_windows", "llama.cpp has one size for all sliding layers")
    declared = USUAL_PERIOD if config.list_of("layer_types", str) else _declared_period(config)
    net.keys["attention.sliding_window"] = size
    if (period := period_of(net, full_layers(net, SLIDING, declared))) != USUAL_PERIOD:
        net.keys["attention.sliding_window_pattern"] = period


@Rule
def window_by_depth(net: Network) -> None:
    if net.layers == LAYERS_OF_32B:
        window.state(net)
    elif "sliding_window" in net.config:
        why = f"llama.cpp has a window, and layers without rope, only in a model of {LAYERS_OF_32B} layers"
        raise net.config.unsupported("sliding_window", why)


@Rule
def no_clamps(net: Network) -> None:
    if any(net.config.list_of("swiglu_limits", float)):
        raise net.config.unsupported("swiglu_limits", "llama.cpp does not clamp this architecture's activations")


MOE_ATTENTION = Group([PRE_NORMS, Attention(qk_norm="head"), Rotary(), window])


def dense_layer_apart(net: Network, layers: Part) -> None:
    layer_apart(net, Group([MOE_ATTENTION, FeedForward()]))


EXAONE4 = Decoder(
    "EXAONE 4",
    "exaone4",
    ["Exaone4ForCausalLM"],
    ["exaone4"],
    defaults=DEFAULTS,
    parts=[
        Attention(qk_norm="head", divides=True),
        Rotary(FREQUENCY_SCALINGS),
        window_by_depth,
        Norms(post_attention_norm="post_attention_layernorm", post_ffw_norm="post_feedforward_layernorm"),
        FeedForward(),
    ],
    mtp=layer_apart,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY | {"sliding_window": None},
)
EXAONE4_5 = EXAONE4.variant(
    "EXAONE 4.5",
    ["Exaone4_5_ForConditionalGeneration"],
    ["exaone4_5", "exaone4_5_text"],
    towers=[Tower("vision", ["visual", "vision_tower"])],
    tiny={**EXAONE4.tiny, "num_nextn_predict_layers": 1},
)
EXAONE_MOE = Decoder(
    "K-EXAONE",
    "exaone-moe",
    ["ExaoneMoeForCausalLM", "ExaoneMoEForCausalLM"],
    ["exaone_moe"],
    spellings={
        "first_k_dense_replace": ("first_k_dense_replace", "first_last_k_dense_replace"),
        "n_shared_experts": "num_shared_experts",
    },
    defaults=MOE_DEFAULTS,
    parts=[
        MOE_ATTENTION,
        no_clamps,
        dense_as_listed,
        SIGMOID_MIXTURE,
        Keys({"expert_shared_feed_forward_length": as_wide_as(SHARED_COUNT)}),
    ],
    frame=Frame(untied=True),
    mtp=dense_layer_apart,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_SIGMOID | {"sliding_window_pattern": 2, "num_nextn_predict_layers": 1},
)

FAMILIES = [EXAONE4, EXAONE4_5, EXAONE_MOE]
