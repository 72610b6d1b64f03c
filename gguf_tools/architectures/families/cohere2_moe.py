"""Cohere's mixtures of experts. Their leading dense layers have a pattern of windows of their own."""

from gguf_tools import limits
from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, RMS_EPSILON, TINY_MIXTURE, Decoder
from gguf_tools.architectures.families.cohere import COMMON, DEFAULTS
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_first, leading_dense
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import Adjusted, Fixed, Keys, When
from gguf_tools.architectures.parts.layer_lists import LAYER_COUNT
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import Network, Rule, integer
from gguf_tools.architectures.parts.routing import SIGMOID_GATING, SOFTMAX_GATING
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, full_layers
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

SHARED_COUNT = integer("num_shared_experts", 0, least=0, most=limits.EXPERTS)


def dense_layers(config: Settings) -> int:
    if config.list_of("mlp_layer_types", str):
        return leading_dense(config)
    return config.integer("first_k_dense_replace", 0, least=0, most=LAYER_COUNT(config))


def layer_types(config: Settings) -> list[str]:
    dense = config.integer("first_k_dense_replace", 0, least=0, most=LAYER_COUNT(config))
    runs = {"prefix_dense_sliding_window_pattern": dense, "sliding_window_pattern": LAYER_COUNT(config) - dense}
    return [SLIDING if (at + 1) % config.integer(key) else FULL for key, count in runs.items() for at in range(count)]


@Rule
def dense_layers_rotate(net: Network) -> None:
    """Otherwise only the sliding layers do."""
    key = "prefix_dense_sliding_window_pattern"
    if net.config.integer(key) != 1 and any(full_layers(net, SLIDING, 1)[: dense_layers(net.config)]):
        raise net.config.unsupported(key, "llama.cpp rotates positions in every dense layer, even with full attention")


@Rule
def epsilon(net: Network) -> None:
    """The key that is there chooses the kind of norm."""
    (RMS_EPSILON if "rms_norm_eps" in net.config else LAYER_NORM_EPSILON).state(net)


@Rule
def gating(net: Network) -> None:
    """A softmax over the picked experts is one over all of them, normalized."""
    is_sigmoid = net.config.text("expert_selection_fn", "softmax") == "sigmoid"
    net.keys |= {
        "expert_gating_func": SIGMOID_GATING if is_sigmoid else SOFTMAX_GATING,
        "expert_weights_norm": net.config.flag("norm_topk_prob", True) or not is_sigmoid,
    }


def branch_gain(config: Settings) -> float:
    """llama.cpp averages the routed and the shared experts. For their sum, both are doubled."""
    return 2.0 if config.text("shared_expert_combination_strategy", "average") == "sum" else 1.0


SHARED = Adjusted(
    [
        Fixed(shared_expert_combination_strategy=("average", "sum")),
        SharedExperts(lambda config: SHARED_COUNT(config) * INNER_WIDTH(config)),
        Keys({"expert_shared_count": SHARED_COUNT, "expert_weights_scale": branch_gain}),
    ],
    {"ffn_down_shexp.weight": lambda net, weight: weight.times(branch_gain(net.config))},
)
MIXTURE = Mixture(
    [
        Fixed(expert_selection_fn=("softmax", "sigmoid")),
        Router(),
        gating,
        Experts(INNER_WIDTH),
        When([SHARED], SHARED_COUNT),
    ]
)

COHERE2_MOE = Decoder(
    "Cohere MoE",
    "cohere2moe",
    ["Cohere2MoeForCausalLM"],
    ["cohere2_moe"],
    defaults={
        **DEFAULTS,
        "head_dim": 128,
        "num_experts_per_tok": 2,
        "prefix_dense_sliding_window_pattern": 1,
        "prefix_dense_intermediate_size": INNER_WIDTH,
        "layer_types": layer_types,
    },
    parts=[
        COMMON,
        Attention(),
        SlidingWindow(integer("sliding_window_pattern"), "list"),
        dense_layers_rotate,
        dense_first(dense_layers, FeedForward(integer("prefix_dense_intermediate_size")), MIXTURE),
    ],
    epsilon=epsilon,
    mtp=one_more_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_MIXTURE
    | {"num_hidden_layers": 2, "first_k_dense_replace": 1, "num_shared_experts": 1, "num_nextn_predict_layers": 1},
)

FAMILIES = [COHERE2_MOE]
