"""Step's tower, a Perception Encoder: learned positions and rope, scaled branches, and two halving convolutions."""

from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.attention import paired_halves
from gguf_tools.architectures.parts.part import linear
from gguf_tools.architectures.parts.pictures import (
    BILINEAR,
    CLIP_COLOURS,
    Patches,
    Positions,
    grid_side,
    picture,
    resized_with,
)
from gguf_tools.architectures.parts.siglip import ATTENTION, FEED_FORWARD
from gguf_tools.architectures.parts.tower_steps import (
    Blocks,
    BranchScales,
    FeedForward,
    Norms,
    activation,
    fixed,
    fixed_rope,
    if_stored,
)
from gguf_tools.architectures.scope import Scope, Slots

MERGED = 4  # patches on a side
TILE = 504  # pixels on a side, of the parts into which a large picture is cut


def inner_width_by_ratio(sense: Sense) -> None:
    """transformers overwrites an intermediate_size that the config has."""
    inner = int(sense.width * sense.config.number("mlp_ratio"))
    sense.config = sense.config.with_values(intermediate_size=inner)


def tiles(sense: Sense) -> None:
    config, processor, square = sense.config, sense.processor, MERGED * sense.patch
    side = config.integer("image_size")
    if TILE % square:
        raise config.unsupported("patch_size", f"llama.cpp's tiles of {TILE} pixels must be whole squares of 4 patches")
    if side % square:
        raise config.unsupported("image_size", f"llama.cpp miscounts the tokens unless that is a multiple of {square}")
    processor.expect("size", {"height": side, "width": side})
    processor.expect("patch_size", TILE)
    longest = processor.integer("max_image_size", 3024, least=side, most=limits.PICTURE)
    sense.keys |= {"projector.scale_factor": MERGED, "preproc_image_size": longest}
    if grid_side(sense) > TILE // sense.patch:
        sense.source.warn(
            "llama.cpp smooths the tower's position table when it shrinks it for the tiles of a large picture, and "
            "the model does not, so the tiles' embeddings are not exact."
        )


def fused_attention(sense: Sense, block: Scope) -> Slots:
    """torch's own, whose parameters are no module's weight and bias. Its rope turns neighbours, as llama.cpp's does."""
    stored, width = block.scope("attn"), sense.width
    yield "attn_qkv.weight", stored.take("in_proj_weight", 3 * width, width)
    yield "attn_qkv.bias", stored.take("in_proj_bias", 3 * width)
    yield from linear(stored, "out_proj", "attn_out", width, width, bias=True)


def projector(downsampler: str, last: str) -> Step:
    def step(sense: Sense) -> Slots:
        sense.whole.expect("understand_projector_stride", 2)
        sense.whole.expect("projector_bias", False)
        sense.whole.expect("vision_select_layer", -1)
        for index, width in enumerate((sense.width, 2 * sense.width)):
            stored = sense.body.scope(f"{downsampler}{index + 1}")
            yield f"mm.{index}.weight", stored.take("weight", 2 * width, width, 3, 3)
            yield f"mm.{index}.bias", stored.take("bias", 2 * width)
        yield "mm.model.fc.weight", sense.module(last).take("weight", sense.text.width, 4 * sense.width)

    return step


PUBLISHED: list[Step] = [
    Patches("conv1", bias=False),
    Positions("positional_embedding"),
    Norms({"v.pre_ln": "ln_pre"}),
    Blocks(
        "transformer.resblocks",
        [
            Norms({"ln1": "ln_1", "ln2": "ln_2"}),
            fused_attention,
            FeedForward("mlp.c_fc", "mlp.c_proj"),
            BranchScales("ls_1.gamma", "ls_2.gamma"),
        ],
    ),
    projector("vit_downsampler", "vit_large_projector"),
]
AS_IN_TRANSFORMERS: list[Step] = [
    Patches("embeddings.patch_embedding", bias=False),
    Positions("embeddings.position_embedding.weight"),
    Norms({"v.pre_ln": "pre_layernorm"}),
    Blocks(
        "layers",
        [
            Norms({"ln1": "layernorm_before", "ln2": "layernorm_after"}),
            replace(ATTENTION, order=paired_halves),
            FEED_FORWARD,
            BranchScales("lambda_1", "lambda_2"),
        ],
    ),
    projector("downsampler", "multi_modal_projector"),
]

STEP_VISION = Encoder(
    "step3vl",
    ["vision_model"],
    spellings={"hidden_size": "width", "num_hidden_layers": "layers", "num_attention_heads": "heads"},
    defaults={
        **{"num_hidden_layers": 47, "hidden_size": 1536, "mlp_ratio": 8960 / 1536, "num_attention_heads": 16},
        **{"image_size": 728, "patch_size": 14, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
    },
    processor_defaults=CLIP_COLOURS,
    steps=[
        fixed(use_cls_token=False, use_ln_pre=True, use_ln_post=False, use_abs_posemb=True, use_rope2d=True),
        fixed(rope_theta_rescale_factor=1, rope_freqs_for="lang"),
        inner_width_by_ratio,
        picture,
        activation,
        fixed_rope(10_000),
        tiles,
        resized_with(resample=BILINEAR),
        if_stored("layers", AS_IN_TRANSFORMERS, PUBLISHED),
    ],
)
