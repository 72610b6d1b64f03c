"""Pixtral, the tower of Mistral 3 and 4: Llama's layers with rope over the grid, and a token after each line."""

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.attention import paired_halves
from gguf_tools.architectures.parts.part import linear
from gguf_tools.architectures.parts.pictures import Patches, picture
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Attention,
    Blocks,
    BlockStep,
    FeedForward,
    Norms,
    activation,
    fixed_rope,
    perceptron,
)
from gguf_tools.architectures.scope import Scope, Slots

DEFAULTS = {
    **{"num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16},
    **{"image_size": 1024, "patch_size": 16, "hidden_act": "gelu", "layer_norm_eps": 1e-5},
}
BLOCK_NORMS = Norms({"ln1": "attention_norm", "ln2": "ffn_norm"}, bias=False)
BLOCK: list[BlockStep] = [
    BLOCK_NORMS,
    Attention(
        ("attention.q_proj", "attention.k_proj", "attention.v_proj"),
        "attention.o_proj",
        bias=False,
        output_bias=False,
        order=paired_halves,
    ),
    FeedForward("feed_forward.up_proj", "feed_forward.down_proj", "feed_forward.gate_proj", bias=False),
]
START: list[Step] = [
    picture,
    activation,
    fixed_rope(10_000),
    Patches("patch_conv", bias=False),
    Norms({"v.pre_ln": "ln_pre"}, bias=False),
]
TOWER: list[Step] = [*START, Blocks("transformer.layers", BLOCK)]


def line_break(sense: Sense) -> Slots:
    yield "v.token_embd.img_break", sense.text.embedding_of("[IMG_BREAK]")


def merged_patches(sense: Sense, side: int, input_norm: Scope, merger: Scope) -> Slots:
    sense.keys["spatial_merge_size"] = side
    yield "mm.input_norm.weight", input_norm.take("weight", sense.width)
    yield from linear(merger, "merging_layer", "mm.patch_merger", sense.width, sense.width * side**2)


def patch_merger(sense: Sense) -> Slots:
    stored, side = (
        sense.module("multi_modal_projector"),
        sense.whole.integer("spatial_merge_size", 2, most=limits.PATCH),
    )
    return merged_patches(sense, side, stored.scope("norm"), stored.scope("patch_merger"))


def projector(*, bias_by_default: bool) -> Step:
    def step(sense: Sense) -> Slots:
        whole, stored, width = sense.whole, sense.module("multi_modal_projector"), sense.text.width
        whole.expect("projector_hidden_act", *GELU)
        whole.expect("vision_feature_layer", -1, sense.depth)
        whole.expect("vision_feature_select_strategy", "full")
        bias = whole.flag("multimodal_projector_bias", bias_by_default)
        yield from perceptron(stored, {"mm.1": "linear_1", "mm.2": "linear_2"}, sense.width, width, width, bias=bias)

    return step


def only_pixtral(sense: Sense) -> None:
    if sense.config.text("model_type", "clip_vision_model") != "pixtral":
        raise sense.config.unsupported(
            "model_type",
            "of the towers that LLaVA may have, llama.cpp runs only Pixtral rightly: it puts CLIP's class token last, "
            "and then leaves out the first patch in its place",
            "Without --mmproj, the language model converts.",
        )


MISTRAL3_VISION = Encoder(
    "pixtral",
    ["vision_tower"],
    defaults=DEFAULTS,
    steps=[*TOWER, patch_merger, projector(bias_by_default=False), line_break],
)
LLAVA_VISION = Encoder(
    "pixtral",
    ["vision_tower"],
    defaults=DEFAULTS,
    steps=[only_pixtral, *TOWER, projector(bias_by_default=True), line_break],
)
