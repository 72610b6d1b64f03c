"""How a router picks experts and weighs them, and the mixtures that many families have taken over from DeepSeek."""

from gguf_tools import limits
from gguf_tools.architectures.parts.dense_layers import LEADING_COUNT, dense_first
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts, as_wide_as, expert_count
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import Fixed, Keys
from gguf_tools.architectures.parts.part import Fact, Network, Part, Rule, Tensors, flag, integer, number
from gguf_tools.architectures.scope import Names, Scope, Slots

SOFTMAX_GATING, SIGMOID_GATING = 1, 2  # llama.cpp's numbers for them
# Qwen's configs can ask for dense layers among these, and for weights that are not normalized.
ALL_LAYERS_ROUTE = Fixed(norm_topk_prob=True, decoder_sparse_step=1, mlp_only_layers=[])


def choice_bias(name: Names = "gate.e_score_correction_bias", slot: str = "exp_probs_b.bias") -> Part:
    """It decides which experts are picked, but not their weights. Some store it as a matrix of one row."""

    def take(net: Network, layer: Scope, index: int) -> Slots:
        stored, count = layer.stored(name), expert_count(net.config)
        is_row = (weight := layer.peek(stored)) and weight.shape == (1, count)
        yield slot, layer.take(stored, 1, count).reshape(count) if is_row else layer.take(stored, count)

    return Tensors(take)


@Rule
def expert_groups(net: Network) -> None:
    """For a router that first picks groups of experts."""
    config, experts, picked = net.config, expert_count(net.config), net.config.integer("num_experts_per_tok")
    count = config.integer("n_group", 1)
    used = config.integer("topk_group", count, most=count)
    size, rest = divmod(experts, count)
    if used == count:  # which llama.cpp takes only as one group
        count = used = 1
    elif rest or size < 2:
        raise config.invalid("n_group", f"such that {experts} experts form equal groups of 2 or more")
    elif used * size < picked:
        raise config.invalid("topk_group", f"enough groups to hold {picked} experts")
    net.keys |= {"expert_group_count": count, "expert_group_used_count": used}


def sigmoid_weights(scale: Fact[float], normalized: Fact[bool] = True) -> Part:
    return Keys(
        {"expert_gating_func": SIGMOID_GATING, "expert_weights_scale": scale, "expert_weights_norm": normalized}
    )


SHARED_COUNT = integer("n_shared_experts", most=limits.EXPERTS)
SCALE, NORMALIZED = number("routed_scaling_factor"), flag("norm_topk_prob")
ONE_SHARED_BLOCK = SharedExperts(as_wide_as(SHARED_COUNT), states_width=False)
ROUTING_KEYS = Keys(
    {"expert_shared_count": SHARED_COUNT, "expert_weights_scale": SCALE, "expert_weights_norm": NORMALIZED}
)


def mixture_routed_by(gating: int, *routing: Part) -> Part:
    """Dense layers first, then shared experts beside routed ones. `routing` has the router's further parts."""
    gating_key = Keys({"expert_gating_func": gating})
    parts = [Fixed(moe_layer_freq=1), Router(), *routing, Experts(), ONE_SHARED_BLOCK, ROUTING_KEYS, gating_key]
    return dense_first(LEADING_COUNT, FeedForward(), Mixture(parts))


SOFTMAX_MIXTURE = mixture_routed_by(SOFTMAX_GATING, Fixed(scoring_func="softmax"), expert_groups)

# DeepSeek V3's, whose experts are picked by a biased sigmoid.
SIGMOID_MIXTURE = dense_first(
    LEADING_COUNT,
    FeedForward(),
    Mixture(
        [
            Fixed(scoring_func="sigmoid", topk_method="noaux_tc", moe_layer_freq=1, swiglu_limit=None),
            Router(),
            choice_bias(("gate.e_score_correction_bias", "e_score_correction_bias")),
            Experts(),
            ONE_SHARED_BLOCK,
            Keys({"expert_shared_count": SHARED_COUNT}),
            expert_groups,
            sigmoid_weights(SCALE, NORMALIZED),
        ]
    ),
)
# For a family that states a swiglu_limit of its own.
CLAMPED_SIGMOID_MIXTURE = mixture_routed_by(
    SIGMOID_GATING, Fixed(scoring_func="sigmoid", topk_method="noaux_tc"), choice_bias(), expert_groups
)
