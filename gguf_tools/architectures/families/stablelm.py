"""StableLM: Llama with LayerNorm, in which part of each head rotates."""

from gguf_tools.architectures.decoder import LAYER_NORM_EPSILON, TINY, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PARALLEL_NORM, Norms, When
from gguf_tools.architectures.parts.heads import NormOfEachHead
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary

HEAD_NORMS = NormOfEachHead(
    lambda layer, letter, *shape: layer.scope(f"self_attn.{letter}_layernorm.norms").take_each("weight", *shape)
)

STABLELM = Decoder(
    "StableLM",
    "stablelm",
    ["StableLmForCausalLM", "StableLMEpochForCausalLM"],
    ["stablelm", "stablelm_epoch"],
    spellings={
        "layer_norm_eps": ("layer_norm_eps", "norm_eps"),
        "partial_rotary_factor": ("partial_rotary_factor", "rope_pct"),
    },
    defaults={
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": 4096,
        "num_key_value_heads": 32,
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e4,
    },
    parts=[
        PARALLEL_NORM,
        Attention(bias=flag("use_qkv_bias"), divides=True),
        When([HEAD_NORMS], flag("qk_layernorm")),
        Rotary(partial=True),
        When([Norms(ffn_norm="post_attention_layernorm")], lambda config: not flag("use_parallel_residual")(config)),
        FeedForward(),
    ],
    epsilon=LAYER_NORM_EPSILON,
    norm_bias=True,
    frame=Frame(untied=True),
    tiny=TINY | {"use_qkv_bias": True},
)

FAMILIES = [STABLELM]
