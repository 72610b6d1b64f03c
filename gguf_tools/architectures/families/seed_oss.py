"""Seed-OSS: Qwen2's layers, with heads of any size."""

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS_AS_NAMED, Fixed
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary

SEED_OSS = Decoder(
    "Seed-OSS",
    "seed_oss",
    ["SeedOssForCausalLM"],
    ["seed_oss"],
    defaults={
        "head_dim": 128,
        "max_position_embeddings": 524288,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
    },
    parts=[
        Fixed(attention_out_bias=False, mlp_bias=False),
        PRE_NORMS_AS_NAMED,
        Attention(bias=flag("attention_bias", True)),
        Rotary(),
        FeedForward(),
    ],
)

FAMILIES = [SEED_OSS]
