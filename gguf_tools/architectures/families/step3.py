"""Step 3.5 and 3.7: a gate for each head, more heads in the sliding layers, and activations clamped by layer."""

from collections.abc import Sequence

import numpy as np

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.families.step3_tower import STEP_VISION
from gguf_tools.architectures.parts.attention import Attention, Heads, head_counts
from gguf_tools.architectures.parts.dense_layers import dense_anywhere, dense_by_frequency, dense_where
from gguf_tools.architectures.parts.drafting_windows import add_draft_layers, draft_count, slides
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts, expert_count
from gguf_tools.architectures.parts.feed_forward import GATED, FeedForward, projection_shape
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Renamed
from gguf_tools.architectures.parts.layer_lists import each_layer
from gguf_tools.architectures.parts.mtp import draft_inputs, without_mtp
from gguf_tools.architectures.parts.part import Group, Network, Part, Rule, integer, linear, number
from gguf_tools.architectures.parts.rope import BASIC_SCALINGS, FREQUENCY_SCALINGS
from gguf_tools.architectures.parts.routing import choice_bias, sigmoid_weights
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, TwoRopes
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Traits
from gguf_tools.storage import Settings
from gguf_tools.storage.settings import LARGEST_FLOAT32
from gguf_tools.weights import concatenate, constant

SPELLINGS = {
    "num_key_value_heads": "num_attention_groups",
    "num_experts": ["moe_num_experts", "n_routed_experts", "num_local_experts"],
    "num_experts_per_tok": "moe_top_k",
    "share_expert_dim": ["share_expert_dim", "share_expert_dims"],
}
ROPE_LISTS = {"rope_theta": "rope_theta", "partial_rotary_factor": "partial_rotary_factors"}
CLAMPS = {"swiglu_clamp_exp": "swiglu_limits", "swiglu_clamp_shexp": "swiglu_limits_shared"}


def mlp_layer_types(config: Settings) -> list[str]:
    key = "moe_layers_enum"
    if key not in config:
        return dense_by_frequency(config, leading=3)
    listed = config.list_of(key, int) if isinstance(config.values[key], list) else config.text(key).split(",")
    routed = {str(item).strip() for item in listed} - {""}
    if not all(map(str.isdecimal, routed)):
        raise config.invalid(key, "the numbers of layers, with commas between them")
    return dense_where(config, lambda index: str(index) not in routed)


DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 128000,
    "mlp_layer_types": mlp_layer_types,
    "num_experts_per_tok": lambda _: 8,
    "num_key_value_heads": lambda _: 8,
    "rms_norm_eps": 1e-5,
}


@Rule
def drafts_apart(net: Network) -> None:
    """Published configs list the kinds of the layers that draft after those of the others."""
    kinds = net.config.list_of("layer_types", str)
    if len(kinds) > net.layers:
        net.config = net.config.with_values(layer_types=kinds[: net.layers], mtp_layer_types=kinds[net.layers :])


def layer_config(net: Network, index: int) -> Settings:
    if not slides(net, index, drafts_slide=False):
        return net.config
    return net.config.respelled(
        num_attention_heads=["num_sliding_attention_heads", "attention_other_setting.num_attention_heads"],
        num_key_value_heads="attention_other_setting.num_attention_groups",
    )


ATTENTION = Attention(qk_norm="head", output_gate="g_proj", gates_whole_heads=True, layer_config=layer_config)


@Rule
def one_head_size(net: Network) -> None:
    config, size = net.config, Heads.read(net.config).size
    config.expect("query_pre_attn_scalar", size)
    sliding = config.section("attention_other_setting")
    sliding.expect("attention_type", SLIDING)
    sliding.expect("head_dim", size)
    for changes in config.section("per_layer_config").objects():
        if unknown := set(changes) - {"num_attention_heads"}:
            raise changes.unsupported(min(unknown), "only the count of heads may differ from layer to layer")


@Rule
def ropes_from_lists(net: Network) -> None:
    """Published configs give each layer's base and rotated share, and one scaling for the full layers."""
    config, parameters = net.config, net.config.section("rope_parameters")
    if FULL in parameters or SLIDING in parameters:
        net.config = config.with_values(rope_theta=None, rope_scaling=None)
        return
    scaling = config.section("rope_scaling") or parameters
    if scaling.text(scaling.spelling("rope_type", "type"), "default") != "default":
        config.expect("yarn_only_types", [FULL])
    if "rope_theta" not in config:
        config = config.with_values(rope_theta=scaling.values.get("rope_theta"))
    ropes = {
        kind: {own: value for own, key in ROPE_LISTS.items() if (value := _alike(net, config, key, kind)) is not None}
        for kind in (FULL, SLIDING)
    }
    scaled = {key: scaling.values[key] for key in scaling if key not in ROPE_LISTS}
    net.config = config.with_values(rope_theta=None, rope_scaling=scaled, rope_parameters=ropes)


def _alike(net: Network, config: Settings, key: str, kind: str) -> float | None:
    """The number that all layers of one kind have. It is given for each layer, or once."""
    if not isinstance(config.values.get(key, []), list):
        return config.number(key) if key in config else None
    listed = enumerate(each_layer(config, key, float))
    found = {item for index, item in listed if slides(net, index) == (kind == SLIDING)}
    if len(found) > 1:
        raise config.unsupported(key, "llama.cpp has one rope for the full layers and one for the sliding ones")
    return found.pop() if found else None


class HalvedRopes(TwoRopes):
    """llama.cpp halves the rotated width of the full layers, and wants frequencies for the wider of the two ropes."""

    def state(self, net: Network) -> None:
        if not any(self.window.full(net)):
            raise net.config.unsupported("layer_types", "llama.cpp needs at least one layer of full attention")
        super().state(net)
        full, sliding = self.full_rope(net.config).width, self.sliding_rope(net.config).width
        net.keys["rope.dimension_count"] = 2 * full
        if "rope_freqs.weight" in net.slots and sliding > full:
            unused = constant("config.json", np.ones((sliding - full) // 2, np.float32))
            net.slots["rope_freqs.weight"] = concatenate([net.slots["rope_freqs.weight"], unused])


def layer_lists(net: Network, count: int) -> Metadata:
    keys = head_counts([ATTENTION.heads(net, index) for index in range(count)])
    keys["attention.sliding_window_pattern"] = [slides(net, index, drafts_slide=False) for index in range(count)]
    return keys | {own: _limits(net, key, count) for own, key in CLAMPS.items() if key in net.config}


def _limits(net: Network, key: str, count: int) -> list[float]:
    """Zero or null is no limit."""
    listed = net.config.values[key]
    is_list = isinstance(listed, list) and len(listed) >= net.layers
    limits: Sequence[float] = [item or 0 for item in listed] if is_list else ()
    if not is_list or not all(type(limit) in (int, float) and 0 <= limit < LARGEST_FLOAT32 for limit in limits):
        raise net.config.invalid(key, f"a list of {net.layers} numbers, none below zero")
    return [float(limit) for limit in [*limits, *[0] * count][:count]]


@Rule
def listed_by_layer(net: Network) -> None:
    net.keys |= layer_lists(net, net.layers)


class StackedExperts(Experts):
    """As published, each projection is one stack in the mixture itself."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if layer.scope("experts").holds_any():
            yield from super().slots(net, layer, index)
            return
        for role, name in GATED.items():
            shape = projection_shape(role, net.width, EXPERT_WIDTH(net.config))
            yield f"ffn_{role}_exps.weight", layer.take(f"{name}.weight", expert_count(net.config), *shape)


SHARED_WIDTH = integer("share_expert_dim", 1280)
MIXTURE = Group(
    [
        Fixed(use_moe=True, moe_every_n_layer=1, moe_layer_offset=0),
        Fixed(moe_router_activation="sigmoid", use_moe_router_bias=True, norm_expert_weight=True),
        Renamed(
            [
                Mixture([Router(), choice_bias("router_bias"), StackedExperts()], ["moe"]),
                SharedExperts(SHARED_WIDTH, "share_expert"),
            ],
            "mlp.gate.weight",
            [Mixture([Router(), choice_bias(), Experts(), SharedExperts(SHARED_WIDTH)])],
        ),
        sigmoid_weights(number("moe_router_scaling_factor", 1.0)),
    ]
)


def draft_layers(net: Network, layers: Part) -> None:
    """They follow the others, and each has a head of its own."""

    def slots(layer: Scope, index: int) -> Slots:
        yield from layers.slots(net, layer, index)
        yield from draft_inputs(net, layer)
        head = layer.scope("transformer.shared_head")
        yield from net.norms(head, net.width, **{"nextn.shared_head_norm": "norm"})
        if head.has("output.weight"):
            yield from linear(head, "output", "nextn.shared_head_head", net.vocabulary, net.width)
        if layer.has("embed_tokens.weight"):
            yield from linear(layer, "embed_tokens", "nextn.embed_tokens", net.vocabulary, net.width)

    places = [net.body.scope(f"layers.{net.layers + number}") for number in range(draft_count(net.config))]
    add_draft_layers(net, places, slots, layer_lists)


SCALINGS = BASIC_SCALINGS | {"llama3": FREQUENCY_SCALINGS["llama3"]}

STEP = Decoder(
    "Step 3.5 and 3.7",
    "step35",
    ["Step3p7ForConditionalGeneration", "Step3p5ForCausalLM"],
    ["step3p7", "step3p5"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(att_impl_type="GQA", use_qk_norm=True, use_head_wise_attn_gate=True, gating=(True, "per-head")),
        Fixed(zero_centered=True, sink=False, use_rope_layers=[], mlp_bias=False),
        drafts_apart,
        one_head_size,
        PRE_NORMS,
        ATTENTION,
        ropes_from_lists,
        HalvedRopes(SlidingWindow(1, "list"), (1e4, 1e4), scalings=SCALINGS, partial=True),
        dense_anywhere(FeedForward(), MIXTURE, drafts_are_dense=True),
        listed_by_layer,
    ],
    centred_norms=True,
    frame=Frame(untied=True),
    towers=[Tower("vision", ["vision_model", "vit_large_projector", "multi_modal_projector"], STEP_VISION)],
    mtp=draft_layers,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_MIXTURE
    | {
        "num_hidden_layers": 2,
        "layer_types": [FULL, SLIDING, SLIDING],
        "sliding_window": 512,
        "moe_layers_enum": "1",
        "share_expert_dim": 256,
        "num_nextn_predict_layers": 1,
    },
)

FAMILIES = [STEP]
