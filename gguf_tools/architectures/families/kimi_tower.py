"""MoonViT, Kimi K2.5's tower: pictures of any shape, with a grid of learned positions and rope."""

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.part import norm
from gguf_tools.architectures.parts.pictures import Patches, merging, picture
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Attention,
    Blocks,
    FeedForward,
    Norms,
    activation,
    fixed,
    fixed_rope,
    perceptron,
)
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Array

SIZES = {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_attention_heads": 16}
FEWEST_PATCHES = 8


def axis_by_axis(heads: int, size: int) -> Array:
    """The model's pairs turn by column and by row in alternation. llama.cpp gives each axis half of the head."""
    return np.arange(heads * size).reshape(heads, size // 4, 2, 2).swapaxes(1, 2).ravel()


def positions(sense: Sense) -> Slots:
    grid = [sense.config.integer(f"pos_emb_{side}") for side in ("height", "width")]
    yield "v.position_embd.weight", sense.body.take("patch_embed.pos_emb.weight", *grid, sense.width)
    sense.body.drop("patch_embed.pos_emb.time_weight", "the positions of a video's frames, which a picture lacks")
    most = sense.processor.integer("in_patch_limit", 16384, least=FEWEST_PATCHES, most=(1 << 31) // sense.patch**2 - 1)
    sense.keys |= {"image_min_pixels": FEWEST_PATCHES * sense.patch**2, "image_max_pixels": most * sense.patch**2}


def projector(sense: Sense) -> Slots:
    config, stored, key = sense.config, sense.module("mm_projector"), "merge_kernel_size"
    sides = config.list_of(key, int)
    joined = merging(sense, config, key, sides[0] if sides == sides[:1] * 2 and sides else 0)
    yield from norm(stored, "pre_norm", "mm.input_norm", sense.width, bias=True)
    yield from perceptron(stored, {"mm.1": "proj.0", "mm.2": "proj.2"}, joined, joined, sense.text.width)


KIMI_VISION = Encoder(
    "kimik25",
    ["vision_tower"],
    spellings={
        **{key: f"vt_{key}" for key in SIZES},
        **{key: f"init_{key}" for key in ("pos_emb_height", "pos_emb_width")},
        "layer_norm_eps": "projector_ln_eps",
    },
    defaults={
        **SIZES,
        **{"patch_size": 14, "pos_emb_height": 64, "pos_emb_width": 64, "merge_kernel_size": [2, 2]},
        **{"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-5},
        "image_size": lambda config: config.integer("pos_emb_height") * config.integer("patch_size", most=limits.PATCH),
    },
    steps=[
        fixed(layer_norm_eps=1e-5, mm_projector_type="patchmerger", projector_hidden_act=GELU, merge_type="sd2_tpool"),
        picture,
        activation,
        fixed_rope(10_000),
        Patches("patch_embed.proj"),
        positions,
        Blocks(
            "encoder.blocks",
            [
                Norms({"ln1": "norm0", "ln2": "norm1"}),
                Attention("wqkv", "wo", stays_fused=True, order=axis_by_axis),
                FeedForward("mlp.fc0", "mlp.fc1"),
            ],
        ),
        Norms({"v.post_ln": "encoder.final_layernorm"}),
        projector,
    ],
)
