"""Pixtral in Mistral's own format. Its queries and keys are already in llama.cpp's order."""

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.families.mistral_format.params import refuse_unknown_keys
from gguf_tools.architectures.families.pixtral_tower import BLOCK_NORMS, START, line_break, merged_patches
from gguf_tools.architectures.parts.pictures import CLIP_COLOURS
from gguf_tools.architectures.parts.tower_steps import Attention, Blocks, BlockStep, FeedForward, perceptron
from gguf_tools.architectures.scope import Slots

KNOWN_KEYS = """hidden_size intermediate_size num_hidden_layers num_attention_heads num_channels image_size
    max_image_size patch_size rope_theta image_token_id image_break_token_id image_end_token_id adapter_bias
    mm_projector_id spatial_merge_size add_pre_mm_projector_layer_norm"""
BLOCK: list[BlockStep] = [
    BLOCK_NORMS,
    Attention(("attention.wq", "attention.wk", "attention.wv"), "attention.wo", bias=False, output_bias=False),
    FeedForward("feed_forward.w3", "feed_forward.w2", "feed_forward.w1", bias=False),
]


def only_known_keys(sense: Sense) -> None:
    refuse_unknown_keys(sense.whole.section("vision_encoder"), KNOWN_KEYS)


def patch_merger(sense: Sense) -> Slots:
    config, key = sense.config, "add_pre_mm_projector_layer_norm"
    config.expect("mm_projector_id", "patch_merge", "")
    merges = bool(config.text("mm_projector_id", ""))
    if config.flag(key, False) != merges:
        raise config.unsupported(key, "llama.cpp has that norm if patches are merged, and only then")
    if merges:
        side = config.integer("spatial_merge_size", 1, most=limits.PATCH)
        yield from merged_patches(sense, side, sense.module("pre_mm_projector_norm"), sense.module("patch_merger"))
    else:
        config.expect("spatial_merge_size", 1)


def adapter(sense: Sense) -> Slots:
    stored, width, bias = (
        sense.module("vision_language_adapter"),
        sense.text.width,
        sense.config.flag("adapter_bias", True),
    )
    return perceptron(stored, {"mm.1": "w_in", "mm.2": "w_out"}, sense.width, width, width, bias=bias)


NATIVE_VISION = Encoder(
    "pixtral",
    ["vision_encoder"],
    section="vision_encoder",
    # Mistral's code has these, and mistral-common the colours.
    defaults={"hidden_act": "silu", "layer_norm_eps": 1e-5},
    processor_defaults=CLIP_COLOURS,
    steps=[only_known_keys, *START, Blocks("transformer.layers", BLOCK), patch_merger, adapter, line_break],
)
