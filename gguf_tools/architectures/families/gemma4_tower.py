"""Gemma 4's towers: Gemma's layers for pictures, a conformer for sound, and in Unified next to nothing for either."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from gguf_tools import limits
from gguf_tools.architectures.encoder import Encoder, Sense, Step
from gguf_tools.architectures.parts.part import linear, norm
from gguf_tools.architectures.parts.pictures import CHANNELS, Patches, channels_first, merging, picture
from gguf_tools.architectures.parts.tower_steps import (
    Blocks,
    BlockStep,
    Norms,
    activation,
    fixed,
    fixed_rope,
    query_and_key_norms,
)
from gguf_tools.architectures.scope import Scope, Slots

BOUNDS = "input_min", "input_max", "output_min", "output_max"  # they clip values, and are no quantizer's scales
EPSILON = {"layer_norm_eps": "rms_norm_eps"}
# libmtmd requires a size, but takes pictures of any.
PICTURE_DEFAULTS = {"image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
NO_BLOCKS = {"num_hidden_layers": 0, "num_attention_heads": 0, "intermediate_size": 0}
MEL_BINS = 128
FRAME = 640  # samples of sound in one of Unified's tokens


@dataclass(frozen=True)
class Clipped:
    """Projections of one shape, whose inputs and results may be clipped."""

    names: Mapping[str, str]
    rows: int | None = 1  # in widths of the tower; None is its inner width
    columns: int | None = 1

    def __call__(self, sense: Sense, block: Scope) -> Slots:
        shape = [sense.inner_width if side is None else side * sense.width for side in (self.rows, self.columns)]
        for slot, name in self.names.items():
            yield f"{slot}.weight", block.take(f"{name}.linear.weight", *shape)
            for bound in BOUNDS if sense.config.flag("use_clipped_linears") else ():
                yield f"{slot}.{bound}", block.take(f"{name}.{bound}", 1)


def embedder(module: str, slot: str, width_key: str = "hidden_size") -> Step:
    def step(sense: Sense) -> Slots:
        stored = sense.module(f"{module}.multimodal_embedder", module)
        yield from linear(stored, "embedding_projection", slot, sense.text.width, sense.config.integer(width_key))

    return step


def pooling(sense: Sense) -> int:
    merging(sense, sense.config, "pooling_kernel_size", side := sense.config.integer("pooling_kernel_size", 3))
    return side


def around_the_blocks(sense: Sense) -> Slots:
    pooling(sense)
    size = sense.config.integer("position_embedding_size", 10240)
    yield "v.position_embd.weight", sense.body.take("patch_embedder.position_embedding_table", 2, size, sense.width)
    for name in ("std_bias", "std_scale") if sense.config.flag("standardize", False) else ():
        yield f"v.{name}", sense.body.take(name, sense.width)


def head_norms(sense: Sense, block: Scope) -> Slots:
    sense.config.expect("head_dim", size := sense.width // sense.heads)
    sense.config.expect("num_key_value_heads", sense.heads)
    yield from query_and_key_norms(block.scope("self_attn"), size)


QKV = {f"attn_{letter}": f"self_attn.{letter}_proj" for letter in "qkv"}
VISION_BLOCK: list[BlockStep] = [
    Norms({"ln1": "input_layernorm", "attn_post_norm": "post_attention_layernorm"}, bias=False),
    Clipped(QKV | {"attn_out": "self_attn.o_proj"}),
    head_norms,
    Norms({"ln2": "pre_feedforward_layernorm", "ffn_post_norm": "post_feedforward_layernorm"}, bias=False),
    Clipped({"ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj"}, rows=None),
    Clipped({"ffn_down": "mlp.down_proj"}, columns=None),
]
GEMMA4_VISION = Encoder(
    "gemma4v",
    ["vision_tower"],
    spellings=EPSILON | {"hidden_act": "hidden_activation"},
    defaults={
        **PICTURE_DEFAULTS,
        **{"num_hidden_layers": 16, "hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
        "use_clipped_linears": False,
    },
    steps=[
        fixed(hidden_act="gelu_pytorch_tanh", attention_bias=False),
        partial(picture, normalizes=False),
        activation,
        fixed_rope(100),
        Patches("patch_embedder.input_proj", bias=False, is_matrix=True),
        around_the_blocks,
        Blocks("encoder.layers", VISION_BLOCK),
        embedder("embed_vision", "mm.input_projection"),
    ],
)


def spectrogram(sense: Sense) -> Slots:
    """Two convolutions each halve its time and its bins."""
    expected = {"feature_size": MEL_BINS, "sampling_rate": 16000, "frame_length_ms": 20, "hop_length_ms": 10}
    expected |= {"frame_length": 320, "hop_length": 160, "fft_length": 512, "min_frequency": 0, "max_frequency": 8000}
    for key, value in (expected | {"preemphasis": 0, "input_scale_factor": 1, "per_bin_mean": None}).items():
        sense.processor.expect(key, value)
    sense.keys["num_mel_bins"] = MEL_BINS
    stored, channels = sense.body.scope("subsample_conv_projection"), [1, MEL_BINS, 32]
    for index in 0, 1:
        layer, slot = stored.scope(f"layer{index}"), f"a.conv1d.{index}"
        yield f"{slot}.weight", layer.take("conv.weight", channels[index + 1], channels[index], 3, 3)
        yield from norm(layer, "norm", f"{slot}.norm", channels[index + 1], bias=False)
    yield from linear(stored, "input_proj_linear", "a.input_projection", sense.width, MEL_BINS // 4 * channels[-1])


def half_step(module: str, suffix: str) -> list[BlockStep]:
    names = {f"ffn_norm{suffix}": f"{module}.pre_layer_norm", f"ffn_post_norm{suffix}": f"{module}.post_layer_norm"}
    return [
        Norms(names, bias=False),
        Clipped({f"ffn_up{suffix}": f"{module}.ffw_layer_1"}, rows=None),
        Clipped({f"ffn_down{suffix}": f"{module}.ffw_layer_2"}, columns=None),
    ]


def distances_and_convolution(sense: Sense, block: Scope) -> Slots:
    width, kernel = sense.width, sense.config.integer("conv_kernel_size", 5, most=limits.PATCH)
    yield from linear(block, "self_attn.relative_k_proj", "attn_k_rel", width, width)
    scale = block.take("self_attn.per_dim_scale", width // sense.heads)
    yield "per_dim_scale.weight", scale.map(lambda values: np.logaddexp(values, 0))
    yield "conv_dw.weight", block.take("lconv1d.depthwise_conv1d.weight", width, 1, kernel).reshape(width, kernel)


def sound_output(sense: Sense) -> Slots:
    rows = sense.config.integer("output_proj_dims")
    yield from linear(sense.body, "output_proj", "a.pre_encode.out", rows, sense.width, bias=True)


CONFORMER_BLOCK: list[BlockStep] = [
    *half_step("feed_forward1", ""),
    Norms({"attn_pre_norm": "norm_pre_attn", "attn_post_norm": "norm_post_attn", "ln2": "norm_out"}, bias=False),
    Clipped(QKV | {"attn_out": "self_attn.post"}),
    distances_and_convolution,
    Norms({"conv_norm": "lconv1d.pre_layer_norm", "norm_conv": "lconv1d.conv_norm"}, bias=False),  # so in libmtmd
    Clipped({"conv_pw1": "lconv1d.linear_start"}, rows=2),
    Clipped({"conv_pw2": "lconv1d.linear_end"}),
    *half_step("feed_forward2", "_1"),
]
GEMMA4_AUDIO = Encoder(
    "gemma4a",
    ["audio_tower"],
    spellings=EPSILON,
    defaults={
        **{"num_hidden_layers": 12, "hidden_size": 1024, "num_attention_heads": 8, "output_proj_dims": 1536},
        **{"layer_norm_eps": 1e-6, "use_clipped_linears": True},
        "intermediate_size": lambda config: 4 * config.integer("hidden_size"),
    },
    steps=[
        fixed(layer_norm_eps=1e-6, hidden_act="silu", residual_weight=0.5, subsampling_conv_channels=[MEL_BINS, 32]),
        fixed(attention_chunk_size=12, attention_context_left=13, attention_context_right=0, attention_logit_cap=50),
        spectrogram,
        Blocks("layers", CONFORMER_BLOCK),
        sound_output,
        embedder("embed_audio", "mm.a.input_projection", "output_proj_dims"),
    ],
)


def large_patches(sense: Sense) -> Slots:
    stored, width, side = sense.body, sense.width, sense.patch * pooling(sense)
    if side > limits.PATCH:
        raise sense.config.invalid("patch_size", f"at most {limits.PATCH} with pooling_kernel_size")
    order, values = channels_first(side), CHANNELS * side * side
    for slot, weight in norm(stored, "patch_ln1", "v.patch_norm.1", values, bias=True):
        yield slot, weight.rows(order)
    yield "v.patch_embd.weight", stored.take("patch_dense.weight", width, values).columns(order)
    yield "v.patch_embd.bias", stored.take("patch_dense.bias", width)
    yield from Norms({"v.patch_norm.2": "patch_ln2", "v.patch_norm.3": "pos_norm"})(sense)
    size = sense.config.integer("mm_posemb_size", 1120)
    table = stored.take("pos_embedding", size, 2, width).reshape(2 * size, width)
    yield "v.position_embd.weight", table.rows(np.arange(2 * size).reshape(size, 2).T).reshape(2, size, width)


def raw_sound(sense: Sense) -> None:
    sense.config.expect("hidden_size", FRAME)
    sense.processor.expect("sampling_rate", 16000)
    sense.keys["num_mel_bins"] = MEL_BINS  # libmtmd requires it, and then takes the frame


UNIFIED_VISION = Encoder(
    "gemma4uv",
    ["vision_embedder", "embed_vision"],
    spellings=EPSILON | {"hidden_size": "mm_embed_dim"},
    defaults=PICTURE_DEFAULTS | NO_BLOCKS | {"hidden_size": 3840},
    steps=[
        partial(picture, normalizes=False),
        activation,
        large_patches,
        embedder("embed_vision", "mm.input_projection"),
    ],
)
UNIFIED_AUDIO = Encoder(
    "gemma4ua",
    ["embed_audio"],
    spellings=EPSILON | {"hidden_size": "audio_embed_dim"},
    defaults=NO_BLOCKS | {"hidden_size": FRAME, "layer_norm_eps": 1e-6},
    steps=[fixed(layer_norm_eps=1e-6), raw_sound, embedder("embed_audio", "mm.a.input_projection")],
)
