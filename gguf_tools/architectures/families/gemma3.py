"""Gemma 3: sliding and full attention, each with a rope of its own, and norms on both sides of every block."""

from gguf_tools.architectures.blocks import Heads, attention, feed_forward, norms
from gguf_tools.architectures.decoder import TINY, Decoder, plus_one, text_config
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.layer_types import FULL, full_layers, period_of
from gguf_tools.architectures.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

SLIDING = "sliding_attention"
NORMS = {
    "attn_norm": "input_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
# Published configs leave out whatever equals these.
DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}
LAYERS_OF_27B = 62


def gemma3(source: Scope, config: Settings) -> Model:
    config = text_config(config).with_defaults(**DEFAULTS)
    config.expect("use_bidirectional_attention", False)
    leave_out_tower(source, "vision", "vision_tower", "multi_modal_projector")
    decoder, heads = Decoder.read(source, config), Heads.read(config)
    width, inner = decoder.width, config.integer("intermediate_size")
    # llama.cpp has no key for the queries' scale, and infers it. Their norm makes up any difference.
    inferred = width // heads.count if decoder.layers == LAYERS_OF_27B else heads.size
    gain = (inferred / config.number("query_pre_attn_scalar", 256.0)) ** 0.5

    def block(layer: Scope, _: int) -> Slots:
        attn = layer.scope("self_attn")
        yield from plus_one(norms(layer, width, **NORMS))
        yield from attention(attn, width, heads)
        yield "attn_q_norm.weight", attn.take("q_norm.weight", heads.size).map(lambda values: (values + 1) * gain)
        yield from plus_one(norms(attn, heads.size, attn_k_norm="k_norm"))
        yield from feed_forward(layer.scope("mlp"), width, inner)

    metadata = {"feed_forward_length": inner, **heads.metadata, **common_keys(config), **_positions(decoder, heads)}
    return decoder.model("gemma3", block, metadata, ends=decoder.ends_plus_one())


def common_keys(config: Settings) -> Metadata:
    """What Gemma 4 has kept."""
    config.expect("hidden_activation", "gelu_pytorch_tanh")
    config.expect("attention_bias", False)
    config.expect("attn_logit_softcapping")
    if flat := set(config.section("rope_parameters")) - {FULL, SLIDING}:
        raise config.section("rope_parameters").unsupported(min(flat), f"it belongs under {FULL} or {SLIDING}")
    # Zero is llama.cpp's word for none; without the key, its Gemma 4 caps at 30.
    return {
        "final_logit_softcapping": config.number("final_logit_softcapping")
        if "final_logit_softcapping" in config
        else 0.0
    }


def _positions(decoder: Decoder, heads: Heads) -> Metadata:
    config, by_kind = decoder.config, decoder.config.section("rope_parameters")
    base = by_kind.section(FULL).number("rope_theta", config.number("rope_theta", 1e6))
    scaling = config.section("rope_scaling") or by_kind.section(FULL)
    rope = read_rope(config, heads.size, BASIC_SCALINGS, parameters=scaling.with_defaults(rope_theta=base))
    period = period_of(decoder, full_layers(decoder, SLIDING, config.integer("sliding_window_pattern", 6)))
    if period == 1:
        return rope.metadata
    if "rope.scaling.attn_factor" in rope.metadata:
        key = scaling.spelling("attention_factor", "mscale")
        raise scaling.unsupported(key, "llama.cpp would apply it to the sliding layers too")
    local = by_kind.section(SLIDING).with_defaults(rope_theta=config.number("rope_local_base_freq", 1e4))
    return rope.metadata | {
        "rope.freq_base_swa": read_rope(config, heads.size, {}, parameters=local).base,
        "attention.sliding_window": config.integer("sliding_window", 4096, most=1 << 31),
        "attention.sliding_window_pattern": period,
    }


FAMILIES = [
    Family(
        "Gemma 3",
        "gemma3",
        ("Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"),
        ("gemma3", "gemma3_text"),
        gemma3,
        TINY | {"num_hidden_layers": 2, "sliding_window_pattern": 2, "query_pre_attn_scalar": 64},
    )
]
