"""Laguna: attention that a softplus gates, more heads in the sliding layers, and YaRN in the full ones."""

from gguf import TokenType

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.dense_layers import dense_first, dense_where, leading_dense
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.layer_lists import each_layer
from gguf_tools.architectures.parts.part import Network, Rule, integer, number
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, YARN_KEYS, Rope, Scaling, yarn
from gguf_tools.architectures.parts.routing import choice_bias, sigmoid_weights
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, TwoRopes, flat_rope_is_full
from gguf_tools.storage import Settings
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles, read_tokenizer

END_OF_TURN = "</assistant>"
HALF_AND_WHOLE = {FULL: {"partial_rotary_factor": 0.5}, SLIDING: {"partial_rotary_factor": 1.0}}


def mlp_layer_types(config: Settings) -> list[str]:
    dense = set(config.list_of("mlp_only_layers", int)) if "mlp_only_layers" in config else {0}
    return dense_where(config, dense.__contains__)


DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "mlp_layer_types": mlp_layer_types,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "rope_parameters": lambda config: None if "partial_rotary_factor" in config else HALF_AND_WHOLE,
    "sliding_window": 512,
}


def layer_config(net: Network, index: int) -> Settings:
    key = "num_attention_heads_per_layer"
    counts = each_layer(net.config, key, int)
    return net.config.with_values(**{key: counts[index]}).respelled(num_attention_heads=key) if counts else net.config


def gates_whole_heads(config: Settings) -> bool:
    config.expect("gating", True, "per-head", "per-element")
    kind = "per_element" if config.values.get("gating") == "per-element" else "per_head"
    if any(listed.replace("-", "_") != kind for listed in config.list_of("gating_types", str)):
        raise config.invalid("gating_types", f"{kind} in every layer, as gating says")
    return kind == "per_head"


@Rule
def without_stray_context(net: Network) -> None:
    """Published configs repeat the full layers' original context beside the two ropes."""
    ropes = net.config.section("rope_parameters").with_values(original_max_position_embeddings=None)
    net.config = net.config.with_values(rope_parameters=ropes.values)


def yarn_with_own_ramp(rope: Rope) -> None:
    yarn(rope, tolerated={"beta_fast", "beta_slow"})
    rope.warnings.clear()  # llama.cpp does read both in this architecture


SCALINGS = BASIC_SCALINGS | {"yarn": Scaling(yarn_with_own_ramp, YARN_KEYS)}
MIXTURE = Mixture(
    [
        Fixed(norm_topk_prob=True, decoder_sparse_step=1),
        Fixed(moe_apply_router_weight_on_input=False, moe_router_logit_softcapping=0),
        Router(),
        choice_bias(("experts.e_score_correction_bias", "gate.e_score_correction_bias")),
        Experts(),
        SharedExperts(integer("shared_expert_intermediate_size", 512), ("shared_expert", "shared_experts")),
        sigmoid_weights(number("moe_routed_scaling_factor", 1.0)),
    ]
)


def tokenizer(files: TokenizerFiles, size: int) -> Tokenizer:
    """The token that ends a turn is not marked as special, so llama.cpp would print it."""
    vocabulary = files.vocabulary()
    if END_OF_TURN in vocabulary.added:
        vocabulary.types[vocabulary.added[END_OF_TURN].id] = TokenType.CONTROL
    return read_tokenizer(files, size, vocabulary)


LAGUNA = Decoder(
    "Laguna",
    "laguna",
    ["LagunaForCausalLM"],
    ["laguna"],
    defaults=DEFAULTS,
    parts=[
        Fixed(qkv_bias=False, swa_attention_sink_enabled=False, swa_rope_parameters=None),
        PRE_NORMS,
        Attention(qk_norm="head", output_gate="g_proj", gates_whole_heads=gates_whole_heads, layer_config=layer_config),
        flat_rope_is_full,
        without_stray_context,
        TwoRopes(
            SlidingWindow(1, "list", optional=True), (5e5, 1e4), scalings=SCALINGS, partial=True, shares_gain=False
        ),
        dense_first(leading_dense, FeedForward(), MIXTURE),
    ],
    tokenizer=tokenizer,
    tiny=TINY_MIXTURE
    | {
        "num_hidden_layers": 2,
        "layer_types": [FULL, SLIDING],
        "gating": "per-element",
        "shared_expert_intermediate_size": 256,
    },
)

FAMILIES = [LAGUNA]
