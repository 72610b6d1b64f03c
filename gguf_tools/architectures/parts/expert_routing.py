"""DeepSeek's mixture with other routers than V3's: dense layers first, then shared experts beside routed ones."""

from gguf_tools import limits
from gguf_tools.architectures.parts.experts import (
    EXPERT_WIDTH,
    SHARED_COUNT,
    SIGMOID_GATING,
    Experts,
    Mixture,
    Router,
    SharedExperts,
    choice_bias,
    dense_first,
    expert_groups,
)
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Keys
from gguf_tools.architectures.parts.part import Network, Part, Rule, flag, integer, number

SOFTMAX_GATING = 1  # llama.cpp's number for it
DENSE, SPARSE = "dense", "sparse"
DENSE_COUNT = "first_k_dense_replace"
ONE_SHARED_BLOCK = SharedExperts(lambda config: SHARED_COUNT(config) * EXPERT_WIDTH(config), states_width=False)
ROUTING_KEYS = Keys(
    {
        "expert_shared_count": SHARED_COUNT,
        "expert_weights_scale": number("routed_scaling_factor"),
        "expert_weights_norm": flag("norm_topk_prob"),
    }
)


def mixture_routed_by(gating: int, *routing: Part) -> Part:
    """`routing` has the router's further tensors, keys and refusals."""
    gating_key = Keys({"expert_gating_func": gating})
    parts = [Fixed(moe_layer_freq=1), Router(), *routing, Experts(), ONE_SHARED_BLOCK, ROUTING_KEYS, gating_key]
    return dense_first(integer(DENSE_COUNT, least=0, most=limits.LAYERS), FeedForward(), Mixture(parts))


@Rule
def dense_as_listed(net: Network) -> None:
    """Where transformers goes by mlp_layer_types, it takes the place of the count for the parts after this one."""
    if kinds := net.config.list_of("mlp_layer_types", str)[: net.layers]:
        if len(kinds) != net.layers or not {DENSE, SPARSE}.issuperset(kinds):
            raise net.config.invalid("mlp_layer_types", f"a list of {net.layers} items, each {DENSE} or {SPARSE}")
        if DENSE in kinds[kinds.count(DENSE) :]:
            raise net.config.unsupported("mlp_layer_types", "llama.cpp needs the dense layers to come first")
        net.config = net.config.with_values(**{DENSE_COUNT: kinds.count(DENSE)})


SOFTMAX_MIXTURE = mixture_routed_by(SOFTMAX_GATING, Fixed(scoring_func="softmax"), expert_groups)
# V3's router, for a family that has its own say on limits of the activation.
BIASED_SIGMOID_MIXTURE = mixture_routed_by(
    SIGMOID_GATING, Fixed(scoring_func="sigmoid", topk_method="noaux_tc"), choice_bias(), expert_groups
)
