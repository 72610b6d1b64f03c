"""Granite: Llama with four multipliers. Later ones add experts, or sliding windows and sinks."""

from dataclasses import dataclass

from gguf_tools.architectures.decoder import Decoder
from gguf_tools.architectures.families.llama import LLAMA, LLAMA_ROTARY
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys, Tensor, When
from gguf_tools.architectures.parts.part import Group, Network, Part, Rule, flag, integer, linear, number
from gguf_tools.architectures.parts.rope import rope_parameters
from gguf_tools.architectures.parts.windows import SlidingWindow, full_where
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.storage.settings import LARGEST_FLOAT32

SHARED_WIDTH = integer("shared_intermediate_size", 0, least=0)
MULTIPLIERS = Keys(
    {
        "attention.scale": number("attention_multiplier", 1.0),
        "embedding_scale": number("embedding_multiplier", 1.0),
        "residual_scale": number("residual_multiplier", 1.0),
        "logit_scale": number("logits_scaling", 1.0),
    }
)


class StackedExperts(Experts):
    """As published, the stacks have names of their own."""

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        if not layer.has("input_linear.weight"):
            yield from super().slots(net, layer, index)
            return
        count, inner = expert_count(net.config), INNER_WIDTH(net.config)
        gate, up = layer.take("input_linear.weight", count, 2 * inner, net.width).split(inner, inner)
        yield "ffn_gate_exps.weight", gate
        yield "ffn_up_exps.weight", up
        yield "ffn_down_exps.weight", layer.take("output_linear.weight", count, net.width, inner)


@dataclass(frozen=True)
class SharedBlock(Part):
    """It stands beside the experts, or alone as the dense block. Its gate is stored above its up projection."""

    alone: bool = False
    fused: bool = False  # the two share a slot too

    def state(self, net: Network) -> None:
        key = "feed_forward_length" if self.alone else "expert_shared_feed_forward_length"
        net.keys[key] = net.config.integer("shared_intermediate_size")

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, inner, suffix = layer.scope("shared_mlp"), SHARED_WIDTH(net.config), "" if self.alone else "_shexp"
        up = scope.take("input_linear.weight", 2 * inner, net.width)
        if not self.fused:
            gate, up = up.split(inner, inner)
            yield f"ffn_gate{suffix}.weight", gate
        yield f"ffn_up{suffix}.weight", up
        yield from linear(scope, "output_linear", f"ffn_down{suffix}", net.width, inner)


@Rule
def layer_ropes(net: Network) -> None:
    """The config may list each layer's base, which is zero for those without a rope."""
    key, bases = "layer_rope_theta", net.config.list_of("layer_rope_theta", float)
    if bases and (len(bases) != net.layers or not all(base == 0 or 1 < base < LARGEST_FLOAT32 for base in bases)):
        raise net.config.invalid(key, f"a list of {net.layers} numbers, each zero or above 1")
    if len(used := set(bases) - {0}) > 1:
        raise net.config.unsupported(key, "llama.cpp has one base for all layers that rotate")
    if used:
        section = "rope_scaling" if net.config.section("rope_scaling") else "rope_parameters"
        parameters = rope_parameters(net.config).with_values(rope_theta=used.pop())
        net.config = net.config.with_values(**{section: parameters.values})
    if 0 in bases:
        net.keys["attention.rope_pattern"] = [base > 0 for base in bases]


ATTENTION = Attention(bias=flag("attention_bias"), output_bias=flag("attention_bias"), pair_halves=True)
MIXTURE = Mixture([Router(("router", "router.layer")), StackedExperts(INNER_WIDTH)], ["block_sparse_moe"])
WINDOWS = Group(
    [
        Tensor("attn_sinks.weight", "self_attn.sinks", [integer("num_attention_heads")]),
        SlidingWindow(4, told="list"),
        layer_ropes,
        LLAMA_ROTARY,
    ]
)
MIXTURE_DEFAULTS = {**LLAMA.defaults, "num_local_experts": 8, "num_experts_per_tok": 2}
WINDOW_DEFAULTS = {"sliding_window": 128, "layer_types": full_where(lambda index, _: index % 4 == 0)}
TINY_GRANITE = {**LLAMA.tiny, "attention_multiplier": 0.125}
TINY_EXPERTS = TINY_GRANITE | {"num_local_experts": 4, "shared_intermediate_size": 256}

GRANITE = Decoder(
    "Granite",
    "granite",
    ["GraniteForCausalLM"],
    ["granite"],
    defaults=LLAMA.defaults,
    parts=[*LLAMA.parts, MULTIPLIERS],
    tiny=TINY_GRANITE,
)
GRANITE_MOE = GRANITE.variant(
    "Granite MoE",
    ["GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM"],
    ["granitemoe", "granitemoeshared"],
    architecture="granitemoe",
    defaults=MIXTURE_DEFAULTS,
    parts=[PRE_NORMS, ATTENTION, LLAMA_ROTARY, MIXTURE, When([SharedBlock()], SHARED_WIDTH), MULTIPLIERS],
    tiny=TINY_EXPERTS,
)
GRANITE_SWA = GRANITE.variant(
    "Granite SWA",
    ["GraniteSWAForCausalLM"],
    ["granite_swa"],
    architecture="granite_swa",
    defaults={**LLAMA.defaults, **WINDOW_DEFAULTS}
    | {"max_position_embeddings": 8192, "num_key_value_heads": 4, "rms_norm_eps": 1e-5, "tie_word_embeddings": True},
    parts=[PRE_NORMS, ATTENTION, WINDOWS, FeedForward(bias=flag("mlp_bias")), MULTIPLIERS],
    tiny=TINY_GRANITE | {"num_hidden_layers": 2},
)
GRANITE_MOE_SWA = GRANITE_SWA.variant(
    "Granite MoE SWA",
    ["GraniteMoeSWAForCausalLM"],
    ["granitemoe_swa"],
    defaults=MIXTURE_DEFAULTS | WINDOW_DEFAULTS,
    parts=[PRE_NORMS, ATTENTION, WINDOWS, MIXTURE, When([SharedBlock(fused=True)], SHARED_WIDTH), MULTIPLIERS],
    tiny=TINY_EXPERTS | {"num_hidden_layers": 2},
)
FAMILIES = [GRANITE, GRANITE_MOE, GRANITE_SWA, GRANITE_MOE_SWA]
