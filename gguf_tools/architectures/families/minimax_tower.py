"""MiniMax-M3's tower: CLIP's layers with rope over time and the grid, and a perceptron before and after merging."""

from dataclasses import replace

import numpy as np

from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.pictures import (
    BICUBIC,
    Patches,
    cut_as_the_tower_takes_it,
    merged_in_pairs,
    most_tokens,
    picture,
    resized_with,
)
from gguf_tools.architectures.parts.siglip import ATTENTION, BLOCK_NORMS, FEED_FORWARD, SIGLIP_BODIES
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Blocks,
    Norms,
    activation,
    fixed,
    fixed_rope,
    if_stored,
    perceptron,
)
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Array

AXES = 3  # time, height and width
MOST_TOKENS = 576
COMPRESSION = "img_token_compression_config"


def axis_by_axis(heads: int, size: int) -> Array:
    """Each half of what the model turns has all three axes. llama.cpp keeps an axis's two halves together."""
    turned = size - size % (2 * AXES)
    head = np.concatenate([np.arange(turned).reshape(2, AXES, -1).swapaxes(0, 1).ravel(), np.arange(turned, size)])
    return (size * np.arange(heads)[:, None] + head).ravel()


def pixel_budget(sense: Sense) -> None:
    processor, per_token = sense.processor, (2 * sense.patch) ** 2
    if isinstance(processor.values.get("size"), dict):  # the published one is a list, which says nothing
        processor = processor.respelled(max_pixels=("max_pixels", "size.longest_edge"))
    pixels = processor.integer("max_pixels", MOST_TOKENS * per_token, least=per_token, most=1 << 31)
    most_tokens(sense, pixels // per_token, MOST_TOKENS)


def layout(patches: str, layers: str, merger: str, merger_prefix: str) -> list[Step]:
    def projector(sense: Sense) -> Slots:
        whole, width = sense.whole, sense.text.width
        whole.expect("projector_hidden_act", *GELU)
        whole.expect("multimodal_projector_bias", True)
        whole.expect("vision_feature_layer", -1, sense.depth)
        whole.expect("vision_feature_select_strategy", "full")
        inner = whole.integer("projector_hidden_size", 6144)
        names = {f"mm.{number}": f"linear_{number}" for number in (1, 2)}
        yield from perceptron(sense.module("multi_modal_projector"), names, sense.width, inner, width)
        names = {f"mm.merger.fc{number}": f"{merger_prefix}linear_{number}" for number in (1, 2)}
        yield from perceptron(sense.module(merger), names, 4 * width, inner, width)

    return [
        Patches(patches, bias=False, frames=2),
        Norms({"v.pre_ln": "pre_layrnorm"}),
        Blocks(layers, [BLOCK_NORMS, replace(ATTENTION, order=axis_by_axis), FEED_FORWARD]),
        projector,
    ]


MINIMAX_VISION = Encoder(
    "minimax_m3",
    SIGLIP_BODIES,
    spellings={key: f"{COMPRESSION}.{key}" for key in ("spatial_merge_size", "temporal_patch_size")},
    defaults={
        **{"num_hidden_layers": 32, "hidden_size": 1280, "intermediate_size": 5120, "num_attention_heads": 16},
        **{"image_size": 2016, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-5},
    },
    steps=[
        fixed(hidden_act=GELU, position_embedding_type="rope", rope_mode="3d"),
        picture,
        activation,
        fixed_rope(10_000),
        merged_in_pairs,
        pixel_budget,
        cut_as_the_tower_takes_it,
        resized_with(resample=BICUBIC),
        if_stored(
            "layers",  # as transformers' modules are named
            layout("embeddings.proj", "layers", "multi_modal_projector", "merge_"),
            layout("embeddings.patch_embedding", "encoder.layers", "patch_merge_mlp", ""),
        ),
    ],
)
