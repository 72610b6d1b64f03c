"""Flint: attention sinks, rope only in the sliding layers, and a shared expert beside the routed ones."""

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_first
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.layer_lists import LAYER_COUNT
from gguf_tools.architectures.parts.part import Network, Rule, Tensors, flag, integer
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_GATING, choice_bias
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, full_where
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

DEFAULTS = {
    "head_dim": 128,
    "layer_types": full_where(lambda index, count: index < 2 or index % 4 == 1 or index == count - 1),
    "max_position_embeddings": 262144,
    "mlp_only_layers": lambda _: [0, 1],
    "num_experts_per_tok": 6,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "sliding_window": 513,
}
SHARED_WIDTH = integer("shared_expert_intermediate_size", 1024)
WINDOW = SlidingWindow(4, "list")


@Rule
def rope_in_windows(net: Network) -> None:
    key, full = "no_rope_layer_indices", WINDOW.full(net)
    unrotated = set(net.config.list_of(key, int))
    if key in net.config and [index in unrotated for index in range(net.layers)] != full:
        raise net.config.unsupported(key, "transformers leaves rope out of the full layers, and out of no other")
    net.keys["attention.rope_pattern"] = [not is_full for is_full in full]


def dense_count(config: Settings) -> int:
    dense = {index for index in config.list_of("mlp_only_layers", int) if index < LAYER_COUNT(config)}
    if dense != set(range(len(dense))):
        raise config.unsupported("mlp_only_layers", "llama.cpp needs the dense layers to come first")
    return len(dense)


@Tensors
def stored_choice_bias(net: Network, moe: Scope, index: int) -> Slots:
    """transformers has none, and saves none."""
    name = "gate.expert_bias"
    if moe.has(name) and net.config.flag("router_expert_bias", False):
        yield from choice_bias(name).slots(net, moe, index)
    elif moe.has(name):
        moe.drop(name, "a bias on the choice of experts, which router_expert_bias turns off")


MIXTURE = Mixture(
    [
        Fixed(scoring_func="sigmoid", decoder_sparse_step=1),
        Router(),
        stored_choice_bias,
        Experts(),
        SharedExperts(SHARED_WIDTH, "shared_expert"),
        Keys(
            {
                "expert_shared_count": lambda config: SHARED_WIDTH(config) // EXPERT_WIDTH(config),
                "expert_gating_func": SIGMOID_GATING,
                "expert_weights_norm": flag("norm_topk_prob", True),
            }
        ),
    ]
)

FLINT = Decoder(
    "Flint",
    "flint",
    ["FlintForCausalLM"],
    ["flint"],
    defaults=DEFAULTS,
    parts=[
        PRE_NORMS,
        Attention(qk_norm="head", sinks=["softmax_offset", "sinks"]),
        Rotary(),
        WINDOW,
        rope_in_windows,
        dense_first(dense_count, FeedForward(), MIXTURE),
    ],
    frame=Frame(untied=True),
    tiny=TINY_MIXTURE
    | {
        "num_hidden_layers": 2,
        "layer_types": [FULL, SLIDING],
        "mlp_only_layers": [0],
        "shared_expert_intermediate_size": 256,
    },
)

FAMILIES = [FLINT]
