"""Mistral Small 4 and Large 3: latent attention whose queries grow with their position, and a softmax router."""

from dataclasses import replace

from gguf_tools.architectures.decoder import TINY_LATENT, Decoder
from gguf_tools.architectures.families.deepseek import DEEPSEEK_V3, DEFAULTS, not_taken_for_lite
from gguf_tools.architectures.parts.general import PRE_NORMS
from gguf_tools.architectures.parts.latent_attention import (
    FIRST_LATENT_ROTARY,
    LATENT_ROTARY,
    ROTATED,
    LatentAttention,
    LatentHeads,
)
from gguf_tools.architectures.parts.part import Network
from gguf_tools.architectures.parts.rope import Rope, rope_parameters
from gguf_tools.architectures.parts.routing import SOFTMAX_MIXTURE
from gguf_tools.storage import Settings

SHARE = "partial_rotary_factor"
MISTRAL4_DEFAULTS = {
    "first_k_dense_replace": 0,
    "kv_lora_rank": 256,
    "max_position_embeddings": 1048576,
    "n_group": 1,
    "num_experts_per_tok": 4,
    "q_lora_rank": 1024,
    "qk_nope_head_dim": 64,
    "routed_scaling_factor": 1.0,
    "topk_group": 1,
}
MISTRAL4_ROPE = {
    "rope_type": "yarn",
    "factor": 128,
    "original_max_position_embeddings": 8192,
    "mscale": 1,
    "mscale_all_dim": 1,
    "llama_4_scaling_beta": 0.1,
}


def rotated_or_whole_head(config: Settings) -> int:
    """transformers saves the rotated values once more, as a share of the whole head."""
    return LatentHeads.read(config).key_size if SHARE in rope_parameters(config) or SHARE in config else ROTATED(config)


def growing_queries(net: Network, rope: Rope) -> None:
    if rope.width != ROTATED(net.config):
        raise rope.parameters.invalid(SHARE, "the share of a head that qk_rope_head_dim is")
    if beta := rope.parameters.number("llama_4_scaling_beta", 0.0, positive=False):
        net.keys |= {"attention.temperature_scale": beta, "attention.temperature_length": rope.original_context}


MISTRAL4_ROTARY = replace(
    LATENT_ROTARY,
    partial=True,
    size=rotated_or_whole_head,
    default=MISTRAL4_ROPE,
    also={"llama_4_scaling_beta", "max_position_embeddings"},
    then=growing_queries,
)

MISTRAL4 = Decoder(
    "Mistral 4",
    "mistral4",
    ["Mistral4ForCausalLM"],
    ["mistral4"],
    defaults=DEFAULTS | MISTRAL4_DEFAULTS,
    parts=[not_taken_for_lite, PRE_NORMS, LatentAttention(), MISTRAL4_ROTARY, SOFTMAX_MIXTURE],
    inner_width=None,
    tiny=TINY_LATENT | {"q_lora_rank": 256},
)
# In Mistral's own format, which Large 3 has alone, llama.cpp's converter gives the same model DeepSeek's architecture.
MISTRAL_LARGE3 = replace(
    MISTRAL4,
    architecture=DEEPSEEK_V3.architecture,
    traits=DEEPSEEK_V3.traits,
    parts=[
        not_taken_for_lite,
        PRE_NORMS,
        LatentAttention(fixed_epsilon=False),
        replace(MISTRAL4_ROTARY, scalings=FIRST_LATENT_ROTARY.scalings),
        SOFTMAX_MIXTURE,
    ],
)

FAMILIES = [MISTRAL4]
