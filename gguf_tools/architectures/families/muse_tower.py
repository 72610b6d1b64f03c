"""Muse Glimmer's tower: learned positions and rope, and windows as large as the position table.

The model norms its rows before the language model gets them. llama.cpp's language model does that itself.
"""

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.parts.attention import paired_halves
from gguf_tools.architectures.parts.pictures import (
    CHANNELS,
    LANCZOS,
    cut_as_the_tower_takes_it,
    merged_in_pairs,
    most_tokens,
    picture,
    resized_with,
)
from gguf_tools.architectures.parts.tower_steps import (
    GELU,
    Attention,
    Blocks,
    FeedForward,
    Norms,
    fixed,
    fixed_rope,
    perceptron,
)
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Settings
from gguf_tools.weights import computed

PERIOD = 4  # of the blocks with full attention
MOST_TOKENS = 4096


def nominal_size(config: Settings) -> int:
    """It takes pictures of any size. This one is what llama.cpp's converter writes."""
    return 2 * config.integer("pos_emb_height") * config.integer("patch_size", most=limits.PATCH)


def token_budget(sense: Sense) -> None:
    most_tokens(sense, sense.processor.integer("max_image_tokens", MOST_TOKENS), MOST_TOKENS)


def patches(sense: Sense) -> Slots:
    """A picture is the same in each frame, so the frames' kernels add up to one."""
    frames, kernel = sense.config.integer("patch_temporal"), (CHANNELS, sense.patch, sense.patch)
    stored = sense.body.take("patch_embedder.patch_embedding.weight", sense.width, frames * CHANNELS * sense.patch**2)
    by_frame = sense.width, frames, *kernel
    yield (
        "v.patch_embd.weight",
        computed(stored.name, (sense.width, *kernel), lambda reader: stored.load(reader).reshape(by_frame).sum(1)),
    )


def positions(sense: Sense) -> Slots:
    side = sense.config.integer("pos_emb_height")
    if sense.config.integer("pos_emb_width") != side:
        raise sense.config.unsupported("pos_emb_width", "llama.cpp takes the position table for a square")
    table = sense.body.take("patch_embedder.position_embedding_table.weight", side**2, sense.width)
    yield "v.position_embd.weight", table
    sense.source.warn(
        f"In a picture of more than {side * sense.patch} pixels on a side, the model fades the positions of the "
        "outermost patches, and llama.cpp does not, so the embeddings are not exact."
    )


def windows(sense: Sense) -> None:
    numbers = range(1, sense.depth + 1)
    kinds = ["window_attention" if number % PERIOD and number < sense.depth else "full_attention" for number in numbers]
    if sense.config.list_of("layer_types", str) not in ([], kinds):
        raise sense.config.unsupported("layer_types", "llama.cpp has full attention in every fourth block and the last")


def projector(sense: Sense) -> Slots:
    sense.whole.expect("projector_hidden_act", *GELU)
    inner, names = sense.whole.integer("projector_hidden_size", 4096), {"mm.0": "fc1", "mm.1": "fc2"}
    yield from perceptron(sense.module("vision_adapter"), names, 4 * sense.width, inner, inner, bias=False)
    yield "mm.2.weight", sense.module("vision_projection").take("weight", sense.text.width, inner)


GLIMMER_VISION = Encoder(
    "muse-glimmer",
    ["vision_tower"],
    type_has_kind=True,
    spellings={"spatial_merge_size": "merge_size"},
    defaults={
        **{"num_hidden_layers": 50, "hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 16},
        **{"patch_size": 14, "patch_temporal": 2, "pos_emb_height": 32, "pos_emb_width": 32, "layer_norm_eps": 1e-5},
        "image_size": nominal_size,
    },
    steps=[
        fixed(hidden_act=GELU, layer_norm_eps=1e-5),  # its blocks have that epsilon, and libmtmd has one for all norms
        picture,
        fixed_rope(10_000),
        merged_in_pairs,
        token_budget,
        cut_as_the_tower_takes_it,
        resized_with(resample=LANCZOS),
        windows,
        patches,
        positions,
        Norms({"v.pre_ln": "ln_pre", "v.post_ln": "ln_post"}),
        Blocks(
            "layers",
            [
                Norms({"ln1": "norm1", "ln2": "norm2"}),
                Attention(("attn.q_proj", "attn.k_proj", "attn.v_proj"), "attn.proj", order=paired_halves),
                FeedForward("mlp.fc1", "mlp.fc2"),
            ],
        ),
        projector,
    ],
)
