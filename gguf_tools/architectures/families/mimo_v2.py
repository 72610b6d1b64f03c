"""MiMo-V2-Flash and V2.5: short windows with sinks, more KV heads in them, and values narrower than the keys."""

from dataclasses import replace

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Heads, head_counts
from gguf_tools.architectures.parts.dense_layers import dense_anywhere, dense_by_frequency
from gguf_tools.architectures.parts.drafting_windows import add_draft_layers, draft_count, slides
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, ByLayer, Fixed
from gguf_tools.architectures.parts.layer_lists import each_layer
from gguf_tools.architectures.parts.mtp import without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer, linear
from gguf_tools.architectures.parts.routing import choice_bias, expert_groups
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING, SlidingWindow, TwoRopes, flat_rope_is_full, full_where
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Need, Traits
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, concatenate

VALUE_SCALE = "attention.value_scale"
VALUE_SIZE = integer("v_head_dim", 128, most=4096)
PUBLISHED_DRAFT_LAYERS = 3  # which no config counts
DRAFT_NORMS = {
    "attn_norm": "input_layernorm",
    "ffn_norm": "pre_mlp_layernorm",
    "nextn.enorm": "enorm",
    "nextn.hnorm": "hnorm",
    "layer_output_norm": "final_layernorm",
}


def layer_types(config: Settings) -> list[str]:
    if pattern := each_layer(config, "hybrid_layer_pattern", int, 0, 1):
        return [SLIDING if item else FULL for item in pattern]
    config.expect("hybrid_block_size")
    return full_where(lambda index, _: index == 0 or (index + 1) % 6 == 0)(config)


DEFAULTS = {
    "attention_value_scale": 0.707,
    "head_dim": 192,
    "layer_types": layer_types,
    "max_position_embeddings": 131072,
    "mlp_layer_types": lambda config: dense_by_frequency(config, leading=1),
    "num_experts_per_tok": 8,
    "num_key_value_heads": 4,
    "partial_rotary_factor": 0.334,
    "rms_norm_eps": lambda _: 1e-5,
    "swa_num_key_value_heads": lambda config: 2 * config.integer("num_key_value_heads"),
}


def window(config: Settings) -> int:
    """sliding_window_size does not count the token itself, and transformers prefers it."""
    if "sliding_window_size" in config:
        return config.integer("sliding_window_size", most=1 << 30) + 1
    return config.integer("sliding_window", 129, most=1 << 31)


def layer_config(net: Network, index: int) -> Settings:
    if not slides(net, index):
        return net.config
    return net.config.respelled(
        num_attention_heads="swa_num_attention_heads", num_key_value_heads="swa_num_key_value_heads"
    )


@Rule
def one_head_size_and_value_scale(net: Network) -> None:
    net.config.expect("swa_head_dim", Heads.read(net.config).size)
    net.config.expect("swa_v_head_dim", VALUE_SIZE(net.config))
    if (scale := net.config.number("attention_value_scale", 1.0)) != 1:
        net.keys[VALUE_SCALE] = scale


def shard_count(net: Network) -> int:
    """Of a fused projection. Published in block FP8, it has Q, K and V for one device after those for another."""
    in_blocks = "weight_block_size" in net.config.section("quantization_config")
    published = Heads.read(net.config).kv_count
    if published > 1 and not in_blocks and "qkv_shards" not in net.config:
        net.source.warn(
            "qkv_proj was read as all of Q, then K, then V, as the model's own code reads it. If its rows are still in "
            f"the order of the published FP8 checkpoint, pass --set qkv_shards={published}."
        )
    return net.config.integer("qkv_shards", published if in_blocks else 1)


class ShardedAttention(Attention):
    def inputs(self, net: Network, scope: Scope, heads: Heads) -> Slots:
        if not scope.has("qkv_proj.weight"):
            return super().inputs(net, scope, heads)
        return zip(("attn_q.weight", "attn_k.weight", "attn_v.weight"), _regrouped(net, scope, heads), strict=True)


def _regrouped(net: Network, scope: Scope, heads: Heads) -> list[Weight]:
    count = net.once(shard_count)
    if heads.kv_count % count:
        raise net.config.invalid("qkv_shards", f"a divisor of each layer's KV heads, such as its {heads.kv_count}")
    fused = scope.take("qkv_proj.weight", sum(heads.qkv_widths), net.width)
    bands = fused.split(*[width // count for width in heads.qkv_widths] * count)
    return [concatenate(bands[role::3]) for role in range(3)]


def has_sinks(net: Network, index: int) -> bool:
    if slides(net, index):
        return net.config.flag("add_swa_attention_sink_bias", True)
    return net.config.flag("add_full_attention_sink_bias", False)


HEADS = ShardedAttention(value_size=VALUE_SIZE, layer_config=layer_config)
ATTENTION = ByLayer(has_sinks, {False: [HEADS], True: [replace(HEADS, sinks=["attention_sink_bias", "sinks"])]})
MIXTURE = Mixture(
    [
        Fixed(scoring_func="sigmoid", topk_method="noaux_tc", norm_topk_prob=True),
        Fixed(routed_scaling_factor=1, n_shared_experts=0),
        Router(),
        choice_bias(),
        Experts(),
        expert_groups,
    ]
)


def layer_lists(net: Network, count: int) -> Metadata:
    pattern = [slides(net, index) for index in range(count)]
    return head_counts([HEADS.heads(net, index) for index in range(count)]) | {
        "attention.sliding_window_pattern": pattern
    }


def draft_layers(net: Network, layers: Part) -> None:
    """llama.cpp runs them only with Q, K and V in one tensor."""

    def slots(layer: Scope, index: int) -> Slots:
        attention = dict(ATTENTION.slots(net, layer, index))
        yield "attn_qkv.weight", concatenate(attention.pop(f"attn_{letter}.weight") for letter in "qkv")
        yield from attention.items()
        yield from FeedForward().slots(net, layer, index)
        yield from linear(layer, "eh_proj", "nextn.eh_proj", net.width, 2 * net.width)
        yield from net.norms(layer, net.width, **DRAFT_NORMS)

    mtp = net.body.scope("mtp")
    places = [mtp.scope(f"layers.{number}") for number in range(max(draft_count(net.config), PUBLISHED_DRAFT_LAYERS))]
    add_draft_layers(net, places, slots, layer_lists)


SCALES_VALUES = Need(
    "mimo2-value-scale", "a scale on its values", lambda model: model.value(VALUE_SCALE) not in (None, 1), VALUE_SCALE
)

MIMO_V2_FLASH = Decoder(
    "MiMo-V2-Flash",
    "mimo2",
    ["MiMoV2FlashForCausalLM"],
    ["mimo_v2_flash"],
    spellings={"rms_norm_eps": ["rms_norm_eps", "layernorm_epsilon"]},
    defaults=DEFAULTS,
    parts=[
        Fixed(enable_dsa=False),
        PRE_NORMS,
        ATTENTION,
        one_head_size_and_value_scale,
        flat_rope_is_full,
        TwoRopes(SlidingWindow(1, "list", window), (5e6, 1e4), "swa_rope_theta", partial=True),
        dense_anywhere(FeedForward(), MIXTURE, drafts_are_dense=True),
    ],
    frame=Frame(untied=True),
    mtp=draft_layers,
    traits=Traits(fallbacks=[without_mtp], needs=[SCALES_VALUES]),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "v_head_dim": 64, "partial_rotary_factor": 0.5},
)
MIMO_V25 = MIMO_V2_FLASH.variant(
    "MiMo-V2.5",
    ["MiMoV2ForCausalLM"],
    ["mimo_v2"],
    defaults=DEFAULTS | {"attention_value_scale": None},
    towers=[Tower("vision", ["visual"]), Tower("audio", ["audio_encoder", "speech_embeddings"])],
)

FAMILIES = [MIMO_V2_FLASH, MIMO_V25]
