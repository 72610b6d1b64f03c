"""Phi-3 and Phi-4, whose projections are fused, and the text decoder of Phi-4-multimodal."""

from gguf_tools.architectures.blocks import Heads, norms
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import LONGROPE, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
}
SCALINGS = dict.fromkeys(("longrope", "su", "yarn"), LONGROPE)  # the last two are its names in early configs
ADAPTERS = [f"lora_{half}.{kind}." for half in "AB" for kind in ("vision", "speech")]


def phi3(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS)
    config.expect("hidden_act", "silu", "swish")
    for key in "attention_bias", "mlp_bias", "lm_head_bias":
        config.expect(key, False)
    decoder, heads = Decoder.read(source, config), Heads.read_dividing(config)
    decoder.keep_within_window()
    width, inner = decoder.width, config.integer("intermediate_size")
    rope = read_rope(config, heads.size, SCALINGS, partial=True)

    def block(layer: Scope, _: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from _projection(layer.scope("self_attn.qkv_proj"), "attn_qkv", width + 2 * heads.kv_width, width)
        yield from _projection(layer.scope("self_attn.o_proj"), "attn_output", width, width)
        yield from _projection(layer.scope("mlp.gate_up_proj"), "ffn_up", 2 * inner, width)
        yield from _projection(layer.scope("mlp.down_proj"), "ffn_down", width, inner)

    metadata = {"feed_forward_length": inner, **heads.metadata, **rope.metadata}
    metadata["attention.sliding_window"] = 0  # none; older builds require the key
    return decoder.model("phi3", block, metadata, rope.slots)


def phi4_multimodal(source: Scope, config: Settings) -> Model:
    leave_out_tower(source, "vision", "embed_tokens_extend.image_embed", has_projector=False)
    leave_out_tower(source, "audio", "embed_tokens_extend.audio_embed", has_projector=False)
    return phi3(source, config.with_defaults(max_position_embeddings=131072, num_key_value_heads=8))


def _projection(module: Scope, slot: str, rows: int, columns: int) -> Slots:
    """Phi-4-multimodal wraps each in adapters, which are off for text."""
    yield f"{slot}.weight", module.take("weight", rows, columns)
    for adapter in ADAPTERS:
        module.drop(adapter, "the LoRA adapters for images and speech, which text does not use")


FAMILIES = [
    Family("Phi-3 and Phi-4", "phi3", ("Phi3ForCausalLM",), ("phi3",), phi3, TINY),
    Family(
        "Phi-4-multimodal",
        "phi3",
        ("Phi4MMForCausalLM", "Phi4MultimodalForCausalLM"),
        ("phi4mm", "phi4_multimodal"),
        phi4_multimodal,
        TINY,
    ),
]
