"""InternViT, as OpenGVLab publishes it and as transformers does: a class token, and a learned scale on each branch."""

from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.part import norm
from gguf_tools.architectures.parts.pictures import Patches, grid_side, merging_by_ratio, picture
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Attention,
    Blocks,
    BranchScales,
    FeedForward,
    Norms,
    activation,
    fixed,
    has_bias,
    perceptron,
    query_and_key_norms,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage import Settings

DEFAULTS = {
    **{"num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16},
    **{"image_size": 448, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6, "attention_bias": False},
}
LARGEST = 3200, 45  # width and depth, by which llama.cpp knows the one that has RMS norms


def has_layer_norms(sense: Sense) -> bool:
    return (sense.width, sense.depth) != LARGEST


def as_llama_cpp_runs_it(sense: Sense) -> None:
    for key in "image_size", "patch_size":  # which transformers saves as a height and a width
        if isinstance(sides := sense.config.values[key], list) and sides[:1] * 2 == sides != []:
            sense.config = sense.config.with_values(**{key: sides[0]})
    config, whole = sense.config.with_defaults(norm_type="layer_norm"), sense.whole
    config.expect("norm_type", "layer_norm" if has_layer_norms(sense) else "rms_norm")
    if has_layer_norms(sense):
        config.expect("use_qk_norm", False)
    whole.expect("force_image_size", config.integer("image_size"))
    whole.expect("ps_version", "v2")
    whole.expect("projector_hidden_act", *GELU)
    whole.expect("vision_feature_select_strategy", "default")
    for key in "select_layer", "vision_feature_layer":
        whole.expect(key, -1)


def tiles(sense: Sense, settings: Settings, least_key: str, most_key: str) -> None:
    least = settings.integer(least_key, 1, most=limits.TILES)
    most = settings.integer(most_key, 12, least=least, most=limits.TILES)
    is_tiled = settings.flag("dynamic_image_size", True)
    sense.keys |= {"preproc_min_tiles": least if is_tiled else 1, "preproc_max_tiles": most if is_tiled else 1}


def embeddings(class_token: str, positions: str) -> Step:
    def step(sense: Sense) -> Slots:
        stored, width, rows = sense.body.scope("embeddings"), sense.width, grid_side(sense) ** 2 + 1
        yield "v.class_embd", stored.take(class_token, 1, 1, width).reshape(width)
        yield "v.position_embd.weight", stored.take(positions, 1, rows, width).reshape(rows, width)
        stored.drop("mask_token", "the tower's mask token, which is for training")

    return step


@dataclass(frozen=True)
class Scales:
    """Of each branch's result, and of the queries and keys where those are normed."""

    branches: tuple[str, str]
    attention: str

    def __call__(self, sense: Sense, block: Scope) -> Slots:
        yield from BranchScales(*self.branches)(sense, block)
        if sense.config.flag("use_qk_norm", False):
            yield from query_and_key_norms(block.scope(self.attention), sense.width)


def projector(module: str, norm_name: str, first: str, second: str) -> Step:
    def step(sense: Sense) -> Slots:
        stored, width = sense.module(module), sense.text.width
        joined = merging_by_ratio(sense, sense.whole, "downsample_ratio")
        yield from norm(stored, norm_name, "mm.model.mlp.0", joined, bias=True)
        yield from perceptron(stored, {"mm.model.mlp.1": first, "mm.model.mlp.3": second}, joined, width, width)

    return step


def final_norm(sense: Sense) -> Slots:
    if not sense.config.flag("use_mean_pooling", True):
        if not has_layer_norms(sense):
            sense.config.expect("use_mean_pooling", True)
        yield from norm(sense.body, "layernorm", "v.post_ln", sense.width, bias=True)


START: list[Step] = [as_llama_cpp_runs_it, fixed(use_absolute_position_embeddings=True), picture, activation]
FEED_FORWARD = FeedForward("mlp.fc1", "mlp.fc2")

OPENGVLAB_VISION = Encoder(
    "internvl",
    ["vision_model"],
    spellings={"attention_bias": "qkv_bias", "use_qk_norm": "qk_normalization"},
    defaults=DEFAULTS,
    steps=[
        *START,
        lambda sense: tiles(sense, sense.whole, "min_dynamic_patch", "max_dynamic_patch"),
        Patches("embeddings.patch_embedding"),
        embeddings("class_embedding", "position_embedding"),
        Blocks(
            "encoder.layers",
            [
                Norms({"ln1": "norm1", "ln2": "norm2"}, has_layer_norms),
                Attention("attn.qkv", "attn.proj", has_bias),
                Scales(("ls1", "ls2"), "attn"),
                FEED_FORWARD,
            ],
        ),
        projector("mlp1", "0", "1", "3"),
    ],
)
TRANSFORMERS_VISION = Encoder(
    "internvl",
    ["vision_tower"],
    defaults=DEFAULTS,
    steps=[
        *START,
        lambda sense: tiles(sense, sense.processor, "min_patches", "max_patches"),
        Patches("embeddings.patch_embeddings.projection"),
        embeddings("cls_token", "position_embeddings"),
        Blocks(
            "encoder.layer",
            [
                Norms({"ln1": "layernorm_before", "ln2": "layernorm_after"}, has_layer_norms),
                Attention(
                    ("attention.q_proj", "attention.k_proj", "attention.v_proj"), "attention.projection_layer", has_bias
                ),
                Scales(("lambda_1", "lambda_2"), "attention"),
                FEED_FORWARD,
            ],
        ),
        final_norm,
        projector("multi_modal_projector", "layer_norm", "linear_1", "linear_2"),
    ],
)
