"""The towers of Qwen2-VL, 2.5-VL and 3-VL: two frames to a patch, rope over the grid, and a merger of 2 x 2 patches."""

from collections.abc import Mapping
from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.part import norm
from gguf_tools.architectures.parts.pictures import Patches, Positions, merged_in_pairs, picture, square_side
from gguf_tools.architectures.parts.tower_steps import (
    Attention,
    Blocks,
    FeedForward,
    Norms,
    activation,
    fixed_rope,
    no_square_feed_forward,
    perceptron,
)
from gguf_tools.architectures.scope import Slots
from gguf_tools.storage import Settings

BODIES = "visual", "vision_tower"
SPELLINGS = {
    "num_hidden_layers": "depth",
    "num_attention_heads": "num_heads",
    "num_channels": ("in_channels", "in_chans"),
}
BLOCK_NORMS = {"ln1": "norm1", "ln2": "norm2"}
EPSILON = {"layer_norm_eps": 1e-6}  # which the config has no key for
MERGED = 4  # patches
QWEN2_MERGER = {"mm.0": "mlp.0", "mm.2": "mlp.2"}
QWEN3_MERGER = {"mm.0": "linear_fc1", "mm.2": "linear_fc2"}
# The first two take pictures of any size, so theirs is only the one with which libmtmd warms up.
QWEN2_DEFAULTS = {"num_hidden_layers": 32, "num_attention_heads": 16, "patch_size": 14, "image_size": 560} | EPSILON


START: list[Step] = [picture, activation, fixed_rope(10_000), merged_in_pairs]


def merger(norm_name: str, names: Mapping[str, str], *, norm_bias: bool) -> Step:
    def step(sense: Sense) -> Slots:
        stored, joined = sense.body.scope("merger"), MERGED * sense.width
        yield from norm(stored, norm_name, "v.post_ln", sense.width, bias=norm_bias)
        yield from perceptron(stored, names, joined, joined, sense.text.width)

    return step


def windows(sense: Sense) -> None:
    config, key = sense.config, "fullatt_block_indexes"
    config.expect("window_size", 112)
    full = sorted({index for index in config.list_of(key, int) if 0 <= index < sense.depth})
    period = full[0] + 1 if full else sense.depth + 1
    if full != list(range(period - 1, sense.depth, period)):
        raise config.unsupported(key, "llama.cpp has full attention only in the last block of each period")
    sense.keys["n_wa_pattern"] = period


def deepstack(sense: Sense) -> Slots:
    """Mergers after some of the blocks, whose rows are added to the language model's first layers."""
    config, key, joined = sense.config, "deepstack_visual_indexes", MERGED * sense.width
    blocks = config.list_of(key, int)
    if blocks != [index for index in range(sense.depth) if index in blocks]:
        raise config.invalid(key, "numbers of the tower's blocks, in rising order")
    sense.keys["is_deepstack_layers"] = [index in blocks for index in range(sense.depth)]
    for place, block in enumerate(blocks):
        stored, slot = sense.body.scope(f"deepstack_merger_list.{place}"), f"v.deepstack.{block}"
        yield from norm(stored, "norm", f"{slot}.norm", joined, bias=True)
        names = {f"{slot}.fc1": "linear_fc1", f"{slot}.fc2": "linear_fc2"}
        yield from perceptron(stored, names, joined, joined, sense.text.width)


def embed_dim_as_width(sense: Sense) -> None:
    """In Qwen2-VL, the tower's hidden_size is the language model's."""
    width, ratio = sense.config.integer("embed_dim"), sense.config.number("mlp_ratio", 4)
    sense.config = sense.config.with_values(hidden_size=width, intermediate_size=int(width * ratio))


def size_of_position_table(config: Settings) -> int:
    return square_side(config, "num_position_embeddings") * config.integer("patch_size", most=limits.PATCH)


QWEN2_VISION = Encoder(
    "qwen2vl_merger",
    BODIES,
    spellings=SPELLINGS,
    defaults=QWEN2_DEFAULTS | {"embed_dim": 1280, "hidden_act": "quick_gelu"},
    steps=[
        embed_dim_as_width,
        *START,
        no_square_feed_forward,
        Patches("patch_embed.proj", bias=False, frames=2),
        Blocks("blocks", [Norms(BLOCK_NORMS), Attention("attn.qkv", "attn.proj"), FeedForward("mlp.fc1", "mlp.fc2")]),
        merger("ln_q", QWEN2_MERGER, norm_bias=True),
    ],
)
QWEN2_5_VISION = Encoder(
    "qwen2.5vl_merger",
    BODIES,
    spellings=SPELLINGS,
    defaults={
        **QWEN2_DEFAULTS,
        **{"hidden_size": 3584, "intermediate_size": 3420, "hidden_act": "silu"},
        "fullatt_block_indexes": [7, 15, 23, 31],
    },
    steps=[
        *START,
        no_square_feed_forward,
        windows,
        Patches("patch_embed.proj", bias=False, frames=2),
        Blocks(
            "blocks",
            [
                Norms(BLOCK_NORMS, bias=False),
                Attention("attn.qkv", "attn.proj"),
                FeedForward("mlp.up_proj", "mlp.down_proj", "mlp.gate_proj"),
            ],
        ),
        merger("ln_q", QWEN2_MERGER, norm_bias=False),
    ],
)
QWEN3_5_VISION = Encoder(
    "qwen3vl_merger",
    BODIES,
    spellings=SPELLINGS,
    defaults={
        **{"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_attention_heads": 16},
        **{"patch_size": 16, "num_position_embeddings": 2304, "image_size": size_of_position_table},
        **{"hidden_act": "gelu_pytorch_tanh", **EPSILON},
    },
    steps=[
        *START,
        Patches("patch_embed.proj", frames=2),
        Positions("pos_embed.weight"),
        Blocks(
            "blocks",
            [
                Norms(BLOCK_NORMS),
                Attention("attn.qkv", "attn.proj", stays_fused=True),
                FeedForward("mlp.linear_fc1", "mlp.linear_fc2"),
            ],
        ),
        merger("norm", QWEN3_MERGER, norm_bias=True),
        deepstack,
    ],
)
QWEN3_VISION = replace(QWEN3_5_VISION, defaults={**QWEN3_5_VISION.defaults, "deepstack_visual_indexes": [8, 16, 24]})
