"""GLM-5.3-Flash's tower: GLM-4V's without learned positions, with normed queries and keys, and a clamped SwiGLU."""

from functools import partial

from gguf_tools.architectures.encoder import Encoder, Sense
from gguf_tools.architectures.families.glm4v_tower import GLM4_VISION, merger
from gguf_tools.architectures.families.qwen_tower import BLOCK_NORMS, START
from gguf_tools.architectures.parts.pictures import BICUBIC, Patches, cut_as_the_tower_takes_it, resized_with
from gguf_tools.architectures.parts.tower_steps import (
    Attention,
    Blocks,
    FeedForward,
    Norms,
    fixed,
    has_bias,
    query_and_key_norms,
)
from gguf_tools.architectures.scope import Scope, Slots


def head_norms(sense: Sense, block: Scope) -> Slots:
    return query_and_key_norms(block.scope("attn"), sense.width // sense.heads)


def clamp(sense: Sense) -> None:
    sense.keys["swiglu_clamp"] = sense.config.number("swiglu_limit")


def pixel_budget(sense: Sense) -> None:
    processor, per_token = sense.processor, (2 * sense.patch) ** 2
    ceiling = (1 << 31) // per_token - 1
    least = processor.integer("min_image_tokens", 16, most=ceiling)
    most = processor.integer("max_image_tokens", 8000, least=least, most=ceiling)
    sense.keys |= {"image_min_pixels": least * per_token, "image_max_pixels": most * per_token}


GLM5_VISION = Encoder(
    "glm5v",
    ["visual"],
    spellings=GLM4_VISION.spellings,
    defaults={
        **GLM4_VISION.defaults,
        **{"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "attention_bias": True},
        **{"projection_intermediate_size": 10240, "swiglu_limit": 10.0},
    },
    steps=[
        fixed(hidden_act=("silu", "swish")),  # libmtmd clamps no other
        *START,
        clamp,
        pixel_budget,
        cut_as_the_tower_takes_it,
        resized_with(resample=BICUBIC, patch_expand_factor=1),
        Patches("patch_embed.proj", frames=2),
        Blocks(
            "blocks",
            [
                Norms(BLOCK_NORMS, bias=False),
                Attention("attn.qkv", "attn.proj", bias=has_bias, output_bias=has_bias, stays_fused=True),
                head_norms,
                FeedForward("mlp.up_proj", "mlp.down_proj", "mlp.gate_proj", has_bias),
            ],
        ),
        Norms({"v.post_ln": "post_layernorm"}, bias=False),
        partial(merger, inner_key="projection_intermediate_size"),
    ],
)
