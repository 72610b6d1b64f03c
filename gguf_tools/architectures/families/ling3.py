"""Ling 3: Kimi Delta Attention with a bounded decay, and gated latent attention in every few layers."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder, Frame
from gguf_tools.architectures.parts.dense_layers import LEADING_COUNT, dense_as_listed, dense_first
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed, Keys
from gguf_tools.architectures.parts.hybrid import attending_layers, linear_hybrid
from gguf_tools.architectures.parts.kimi_delta import HEADS, TINY_KDA, KimiDelta, latent_or_recurrent
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention
from gguf_tools.architectures.parts.mtp import NOT_RUN, add_mtp_layer, draft_inputs, without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, linear
from gguf_tools.architectures.parts.rope import Rotary, rope_parameters
from gguf_tools.architectures.parts.routing import (
    ROUTING_KEYS,
    SHARED_COUNT,
    SIGMOID_GATING,
    choice_bias,
    expert_groups,
)
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

DEFAULTS = {
    "first_k_dense_replace": 2,
    "kda_lower_bound": -5.0,
    "kv_lora_rank": 512,
    "layer_group_size": 6,
    "max_position_embeddings": 262144,
    "moe_shared_expert_intermediate_size": EXPERT_WIDTH,
    "n_group": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 6e6,
    "routed_scaling_factor": 2.5,
    "topk_group": 4,
    "v_head_dim": 128,
}
SPELLINGS = {
    "linear_conv_kernel_dim": ["linear_conv_kernel_dim", "short_conv_kernel_size"],
    "linear_head_dim": ["linear_head_dim", "head_dim"],  # transformers saves the rotated size as head_dim
    "max_position_embeddings": ["max_position_embeddings", "model_max_length"],
    "n_group": ["n_group", "num_expert_group"],
    "n_shared_experts": "num_shared_experts",
    "norm_topk_prob": ["norm_topk_prob", "moe_renormalize"],
    "num_experts_per_tok": ["num_experts_per_tok", "num_experts_per_token"],
}
MODULES = "attention", "self_attn"
LIMITS = {"swiglu_clamp_exp": "expert_swiglu_limit_list", "swiglu_clamp_shexp": "share_expert_swiglu_limit_list"}


def _attending(net: Network) -> list[bool]:
    """The last of each group, and all of a group that is incomplete."""
    size = net.config.integer("layer_group_size")
    return attending_layers(net, lambda index: (index + 1) % size == 0 or index >= net.layers - net.layers % size)


def _limits(config: Settings, key: str, layers: int) -> list[float]:
    """0 stands for none. llama.cpp would also apply a limit to a dense layer, where the source does not."""
    items = config.values.get(key)
    listed = config.with_values(**{key: [item or 0 for item in items]} if isinstance(items, list) else {})
    limits = listed.list_of(key, float) + [0] * layers
    if not all(0 <= limit < 1e30 for limit in limits):
        raise config.invalid(key, "a list of finite numbers from 0 on")
    return [float(limits[index]) * (index >= LEADING_COUNT(config)) for index in range(layers)]


def _per_layer(config: Settings, attending: list[bool]) -> Metadata:
    limits = {slot: _limits(config, key, len(attending)) for slot, key in LIMITS.items()}
    return latent_or_recurrent(attending) | {slot: values for slot, values in limits.items() if any(values)}


@Rule
def layer_kinds(net: Network) -> None:
    net.keys |= _per_layer(net.config, net.once(_attending))


@Rule
def bounded_decay(net: Network) -> None:
    net.config.expect("kda_safe_gate", True)
    if (bound := net.config.number("kda_lower_bound", positive=False)) > -1e-30:
        raise net.config.invalid("kda_lower_bound", "below zero")
    net.keys |= {"kda.safe_gate": True, "kda.gate_lower_bound": bound}


@Rule
def whole_rotation(net: Network) -> None:
    """Published configs have a partial_rotary_factor that the model passes over."""
    config, unread = net.config, {"partial_rotary_factor": None}
    sections = {key: {**config.section(key).values, **unread} for key in ("rope_parameters", "rope_scaling")}
    net.config = config.with_values(**unread, **sections)
    rope_parameters(config).expect("mscale_all_dim", 0)


class GatedLatentAttention(LatentAttention):
    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope = layer.locate("g_proj.weight", *MODULES)
        output = scope.stored(("dense", "o_proj"), ".weight")
        yield from LatentAttention(module="", output=output).slots(net, scope, index)
        yield from linear(scope, "g_proj", "attn_gate", HEADS(net.config), net.width)


def draft_layer(net: Network, layers: Part) -> None:
    layer, count = net.body.scope(f"layers.{net.layers}"), net.config.integer("num_nextn_predict_layers", 0, least=0)
    if layer.has("input_layernorm.weight") and not layer.has("enorm.weight"):
        return  # an ordinary layer too many, which the accounting refuses

    def slots() -> Slots:
        yield from layers.slots(net, layer, net.layers)
        yield from draft_inputs(net, layer)
        yield from net.norms(layer, net.width, layer_output_norm="final_layernorm")

    if net.config.flag("mtp_use_kda", False):
        layer.drop("", NOT_RUN)
    else:
        add_mtp_layer(net, layer, slots(), count > 0, _per_layer(net.config, [*net.once(_attending), True]))
    for further in range(1, min(count, 64)):
        net.body.drop(f"layers.{net.layers + further}.", NOT_RUN)


MIXTURE = Mixture(
    [
        Fixed(score_function="sigmoid", scoring_func="sigmoid", topk_method="noaux_tc"),
        Router(),
        choice_bias(("gate.expert_bias", "gate.e_score_correction_bias")),
        Experts(),
        SharedExperts(lambda config: SHARED_COUNT(config) * config.integer("moe_shared_expert_intermediate_size")),
        expert_groups,
        ROUTING_KEYS,
        Keys({"expert_gating_func": SIGMOID_GATING}),
    ]
)
KDA = KimiDelta(low_rank=False, decay_sign=1, modules=MODULES)
TINY = {"layer_group_size": 2, "kv_lora_rank": 256, "rms_norm_eps": 1e-6, "num_nextn_predict_layers": 1}

LING3 = Decoder(
    "Ling 3",
    "bailingmoe3",
    ["BailingMoeV3ForCausalLM", "BailingHybridForCausalLM"],
    ["bailing_hybrid"],
    spellings=SPELLINGS,
    defaults=DEFAULTS,
    parts=[
        Fixed(no_kda_lora=True, gated_attention_proj_granularity_type="head_wise"),
        Fixed(use_mla_nope=False, use_qkv_bias=False),
        whole_rotation,
        dense_as_listed,
        PRE_NORMS,
        linear_hybrid(_attending, [GatedLatentAttention(), Rotary(size=ROTATED)], [KDA, bounded_decay]),
        dense_first(LEADING_COUNT, FeedForward(), MIXTURE),
        layer_kinds,
    ],
    frame=Frame(embeddings=["word_embeddings", "embed_tokens"]),
    mtp=draft_layer,
    traits=Traits(fallbacks=[without_mtp], peer_keys=("attention.value_length",)),
    tiny=TINY_SIGMOID | TINY_KDA | TINY | {"q_lora_rank": 256},
)

FAMILIES = [LING3]
