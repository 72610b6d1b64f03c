"""ZAYA1: queries and keys go through two short convolutions, and a small network picks one expert or none."""

import numpy as np

from gguf_tools.architectures.decoder import TINY_MIXTURE, Decoder
from gguf_tools.architectures.families import gemma4
from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.experts import JoinedExperts, Mixture, expert_count
from gguf_tools.architectures.parts.f32_slots import F32Slots
from gguf_tools.architectures.parts.general import PRE_NORMS, Fixed
from gguf_tools.architectures.parts.mtp import not_run
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer, linear
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Traits
from gguf_tools.weights import Weight, computed, concatenate

DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "num_experts_per_tok": 1,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_parameters": lambda _: {"hybrid": {"rope_theta": 5e6, "partial_rotary_factor": 0.5}},
    "router_hidden_size": 256,
    "tie_word_embeddings": True,
}
KERNEL = 2
ROUTER_WIDTH = integer("router_hidden_size")


@Rule
def no_layer_slides(net: Network) -> None:
    if set(net.config.list_of("layer_types", str)) - {"hybrid"}:
        raise net.config.unsupported("layer_types", "llama.cpp runs this architecture without sliding layers")
    net.config = net.config.respelled(rope_parameters="rope_parameters.hybrid")


class ConvolvedAttention(Part):
    """Of the two heads of values, one is the current token's and one that of the token before."""

    def state(self, net: Network) -> None:
        net.keys |= Heads.read(net.config).metadata | {"ssm.conv_kernel": KERNEL}

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, heads = layer.scope("self_attn.qkv_proj"), Heads.read(net.config)
        yield from linear(scope, "q_proj", "attn_q", heads.width, net.width)
        yield from linear(scope, "k_proj", "attn_k", heads.kv_width, net.width)
        values = (scope.take(f"v_proj_{of}.weight", heads.size, net.width) for of in ("current", "delayed"))
        yield "attn_v.weight", concatenate(values)

        channels = heads.width + heads.kv_width
        yield "ssm_conv1d.weight", scope.take("conv_qk_depthwise.weight", channels, 1, KERNEL).reshape(channels, KERNEL)
        yield "ssm_conv1d.bias", scope.take("conv_qk_depthwise.bias", channels)
        grouped = scope.take("conv_qk_grouped.weight", channels, heads.size, KERNEL)
        by_tap = KERNEL, heads.count + heads.kv_count, heads.size, heads.size
        yield "cca_conv_grp.weight", computed(grouped.name, by_tap, lambda read: np.moveaxis(grouped.load(read), -1, 0))
        yield "cca_conv_grp.bias", scope.take("conv_qk_grouped.bias", channels)
        yield "cca_temp.weight", layer.take("self_attn.qk_norm.temp", heads.kv_count)
        yield from linear(layer, "self_attn.o_proj", "attn_output", net.width, heads.width)


class DeepRouter(Part):
    """It also hears from the router of the layer before. Its last choice is to skip the experts."""

    def state(self, net: Network) -> None:
        net.keys["router_hidden_size"] = ROUTER_WIDTH(net.config)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, width, choices = layer.scope("gate"), ROUTER_WIDTH(net.config), expert_count(net.config) + 1
        yield from linear(scope, "down_proj", "ffn_gate_inp", width, net.width, bias=True)
        if index:
            yield "ffn_router_eda.weight", scope.take("router_states_scale", width)
        yield from net.norms(scope, width, ffn_router_norm="router_mlp.norm")
        for name in "fc1", "fc2":
            yield from linear(scope, f"router_mlp.{name}", f"ffn_router_{name}", width, width, bias=True)
        yield from linear(scope, "router_mlp.out_proj", "ffn_router_out", choices, width)
        yield "exp_probs_b.bias", scope.take("balancing_biases", choices)


class ScaledResiduals(Part):
    """The embedding, each block's output and the stream that it joins are all shifted and then scaled."""

    def state(self, net: Network) -> None:
        net.slots["res_scale_in.weight"] = net.body.take("input_hidden_states_scale", net.width)
        net.slots["res_scale_in.bias"] = net.body.take("input_hidden_states_bias", net.width)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        for block, module in ("attn", "post_attention_residual_scale"), ("ffn", "post_mlp_residual_scale"):
            scales, biases = (
                [layer.take(f"{module}.{of}_{role}", net.width) for of in ("hidden_states", "residual")]
                for role in ("scale", "bias")
            )
            yield f"{block}_res_scale_hs.weight", scales[0]
            yield f"{block}_resid_scale.weight", scales[1]
            yield f"{block}_resid_scale.bias", _sum_of_products(biases, scales)


def _sum_of_products(firsts: list[Weight], seconds: list[Weight]) -> Weight:
    pairs = list(zip(firsts, seconds, strict=True))
    return computed(
        firsts[0].name,
        firsts[0].shape,
        lambda reader: np.sum([first.load(reader) * second.load(reader) for first, second in pairs], axis=0),
    )


ZAYA = Decoder(
    "ZAYA1",
    "zaya1",
    ["ZayaForCausalLM"],
    ["zaya"],
    defaults=DEFAULTS,
    parts=[
        Fixed(num_key_value_heads=2, cca_time0=KERNEL, cca_time1=KERNEL, num_experts_per_tok=1),
        Fixed(attention_bias=False, lm_head_bias=False),
        no_layer_slides,
        PRE_NORMS,
        ConvolvedAttention(),
        Rotary(partial=True),
        Mixture([DeepRouter(), JoinedExperts()]),
        ScaledResiduals(),
    ],
    inner_width=None,
    mtp=not_run(at_top=["diffusion_output_layer.", "diffusion_markov_head."]),
    tokenizer=gemma4.tokenizer,
    traits=Traits(allowed_types=F32Slots("cca_conv_grp", "ffn_router_fc1", "ffn_router_fc2", "ffn_router_out")),
    tiny=TINY_MIXTURE | {"num_hidden_layers": 2, "num_experts_per_tok": 1},
)

FAMILIES = [ZAYA]
