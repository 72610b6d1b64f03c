"""Kimi Linear: Kimi Delta Attention, with latent attention that knows no positions in every few layers."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.parts.dense_layers import LEADING_COUNT, dense_as_listed, dense_first
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, NUMBERED_NAMES, projections
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.hybrid import attending_layers, linear_hybrid
from gguf_tools.architectures.parts.kimi_delta import KDA_SPELLINGS, TINY_KDA, KimiDelta, latent_or_recurrent
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention
from gguf_tools.architectures.parts.part import Network, Rule, Tensors
from gguf_tools.architectures.parts.routing import (
    ONE_SHARED_BLOCK,
    ROUTING_KEYS,
    SIGMOID_GATING,
    choice_bias,
    expert_groups,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits

DEFAULTS = {
    "first_k_dense_replace": 1,
    "kv_lora_rank": 512,
    "linear_num_heads": 32,
    "max_position_embeddings": 1048576,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-5,
    "routed_scaling_factor": 2.446,
    "topk_group": 1,
    "v_head_dim": 128,
}
SPELLINGS = {
    "max_position_embeddings": "model_max_length",
    "n_group": "num_expert_group",
    "n_shared_experts": "num_shared_experts",
    "norm_topk_prob": "moe_renormalize",
    "num_experts_per_tok": "num_experts_per_token",
}
MODULES = "block_sparse_moe", "mlp"


def _attending(net: Network) -> list[bool]:
    lists = net.config.section("linear_attn_config")
    numbers = set(lists.list_of("full_attn_layers", int))  # from 1
    return attending_layers(net, lambda index: index + 1 in numbers if numbers else index > 0 and index % 4 == 0)


@Rule
def layer_kinds(net: Network) -> None:
    net.keys |= latent_or_recurrent(net.once(_attending))


@Tensors
def dense(net: Network, layer: Scope, index: int) -> Slots:
    """transformers saves it under the mixture's name."""
    return projections(layer.locate("up_proj.weight", *MODULES[::-1]), net.width, INNER_WIDTH(net.config))


MIXTURE = Mixture(
    [
        Fixed(moe_router_activation_func="sigmoid", norm_topk_prob=True, moe_layer_freq=1),
        Router(),
        choice_bias(),
        Experts(names=NUMBERED_NAMES),
        ONE_SHARED_BLOCK,
        expert_groups,
        ROUTING_KEYS,
        Keys({"expert_gating_func": SIGMOID_GATING}),
    ],
    MODULES,
)

KIMI_LINEAR = Decoder(
    "Kimi Linear",
    "kimi-linear",
    ["KimiLinearForCausalLM"],
    ["kimi_linear"],
    spellings=SPELLINGS | KDA_SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(mla_use_nope=True, q_lora_rank=None),
        PRE_NORMS,
        linear_hybrid(_attending, [LatentAttention(), Keys({"rope.dimension_count": ROTATED})], [KimiDelta()]),
        layer_kinds,
        dense_as_listed,
        dense_first(LEADING_COUNT, dense, MIXTURE),
    ],
    frame=Frame(untied=True),
    traits=Traits(peer_keys=("attention.value_length",)),
    tiny=TINY_SIGMOID | TINY_KDA | {"layer_types": ["linear_attention", "full_attention"], "kv_lora_rank": 256},
)

FAMILIES = [KIMI_LINEAR]
