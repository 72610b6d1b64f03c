"""Granite 4 and Bamba: Mamba 2, with attention in a few layers."""

from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.decoder import Decoder, Frame
from gguf_tools.architectures.families.granite import (
    ATTENTION,
    GRANITE,
    GRANITE_MOE,
    MIXTURE,
    MIXTURE_DEFAULTS,
    MULTIPLIERS,
    TINY_EXPERTS,
    TINY_GRANITE,
    SharedBlock,
)
from gguf_tools.architectures.families.llama import LLAMA, LLAMA_ROTARY
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Keys, Norms, When
from gguf_tools.architectures.parts.hybrid import Hybrid
from gguf_tools.architectures.parts.layer_lists import layer_types, listed_layers
from gguf_tools.architectures.parts.mamba2 import MAMBA2_DEFAULTS, TINY_MAMBA2, Mamba2
from gguf_tools.architectures.parts.part import Group, Network, Rule, flag
from gguf_tools.architectures.parts.rope import FREQUENCY_SCALINGS, Rope, Rotary
from gguf_tools.architectures.parts.windows import FULL
from gguf_tools.architectures.scope import Scope
from gguf_tools.model import Model
from gguf_tools.storage import Settings

ATTENTION_TYPES = "attention", FULL


class GraniteHybrid(Decoder):
    """Without Mamba layers, a model that has a rope is plain Granite to llama.cpp."""

    def describe(self, source: Scope, config: Settings) -> Model:
        config.expect("position_embedding_type", "rope", "nope")
        kinds = set(config.list_of(config.spelling("layer_types", "layers_block_type"), str))
        if not kinds or not kinds.issubset(ATTENTION_TYPES) or not has_rope(config):
            return super().describe(source, config)
        plain = GRANITE_MOE if has_experts(config) else GRANITE
        parts = [one_type_each, PRE_NORMS, ATTENTION, LLAMA_ROTARY, BLOCKS, MULTIPLIERS]
        return replace(plain, spellings=self.spellings, defaults=self.defaults, parts=parts).describe(source, config)


def has_rope(config: Settings) -> bool:
    return config.text("position_embedding_type", "nope") == "rope"


def has_experts(config: Settings) -> bool:
    return config.integer("num_local_experts", 8, least=0, most=limits.EXPERTS) > 0


def attends(net: Network) -> list[bool]:
    return [kind in ATTENTION_TYPES for kind in layer_types(net, *ATTENTION_TYPES, "mamba", "linear_attention")]


@Rule
def one_type_each(net: Network) -> None:
    layer_types(net, *ATTENTION_TYPES)


def agrees_with_rotary_emb(net: Network, rope: Rope) -> None:
    if net.config.integer("attn_rotary_emb", rope.width) != rope.width:
        raise net.config.invalid("attn_rotary_emb", f"{rope.width}, which is what transformers rotates of a head")


BLOCKS = Group(
    [
        When([MIXTURE, SharedBlock()], has_experts),
        When([SharedBlock(alone=True)], lambda config: not has_experts(config)),
    ]
)
MAMBA = Mamba2("mamba", doubles=True)
ROTARY = Rotary(FREQUENCY_SCALINGS)
HALF_ROTARY = replace(ROTARY, partial=True, then=agrees_with_rotary_emb)

GRANITE_HYBRID = GraniteHybrid(
    "Granite 4",
    "granitehybrid",
    ["GraniteMoeHybridForCausalLM"],
    ["granitemoehybrid"],
    spellings={"layer_types": ("layer_types", "layers_block_type")},
    defaults=MIXTURE_DEFAULTS | MAMBA2_DEFAULTS | {"shared_intermediate_size": 1024},
    parts=[
        PRE_NORMS,
        Hybrid(attends, [ATTENTION, ROTARY], [MAMBA]),
        Keys({"rope.scaling.finetuned": has_rope}),  # llama.cpp's switch for the rope in this architecture
        BLOCKS,
        MULTIPLIERS,
    ],
    tiny=TINY_EXPERTS | TINY_MAMBA2 | {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"]},
)
BAMBA = Decoder(
    "Bamba",
    "granitehybrid",
    ["BambaForCausalLM"],
    ["bamba"],
    defaults={**LLAMA.defaults, **MAMBA2_DEFAULTS, "partial_rotary_factor": 0.5}
    | {"max_position_embeddings": 262144, "num_key_value_heads": 8, "rms_norm_eps": 1e-5},
    parts=[
        Norms(attn_norm="input_layernorm", ffn_norm="pre_ff_layernorm"),
        Hybrid(
            lambda net: listed_layers(net, "attn_layer_indices"),
            [HALF_ROTARY, replace(ATTENTION, rotated=lambda config: HALF_ROTARY.read(config).width)],
            [MAMBA],
            "attn_layer_indices",
        ),
        Keys({"rope.scaling.finetuned": True}),
        FeedForward(bias=flag("mlp_bias"), module="feed_forward"),
    ],
    frame=Frame(norm="final_layernorm"),
    tiny=TINY_GRANITE | TINY_MAMBA2 | {"num_hidden_layers": 2, "attn_layer_indices": [1]},
)

FAMILIES = [GRANITE_HYBRID, BAMBA]
