"""Qwen3-Next, Qwen3.5 and its successors: linear attention, with gated full attention in every few layers."""

from collections.abc import Iterator
from dataclasses import replace

from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder
from gguf_tools.architectures.families.qwen_tower import QWEN3_5_VISION
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.delta_net import DeltaNet
from gguf_tools.architectures.parts.experts import Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS_AS_NAMED, Fixed
from gguf_tools.architectures.parts.hybrid import LINEAR, linear_hybrid
from gguf_tools.architectures.parts.mtp import ABSENT_MTP, PLACES_APART, layer_apart, without_mtp
from gguf_tools.architectures.parts.part import Network, Part, Rule, integer
from gguf_tools.architectures.parts.recurrence import is_from_mlx
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import ALL_LAYERS_ROUTE
from gguf_tools.architectures.parts.sections import InterleavedSections
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import full_layers, period_of
from gguf_tools.architectures.wrapper import Wrapper
from gguf_tools.errors import SourceError
from gguf_tools.model import Fallback, Model, Traits
from gguf_tools.weights import concatenate

DEFAULTS = {
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "partial_rotary_factor": 0.25,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
MTP_COUNT = integer("mtp_num_hidden_layers", 0, least=0, most=64)
JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}
JOINED_PROJECTIONS = "qwen35-joined-projections"


def _full(net: Network) -> list[bool]:
    full = full_layers(net, LINEAR, net.config.integer("full_attention_interval", 4))
    if all(full):
        raise net.config.unsupported("layer_types", "llama.cpp needs at least one layer of linear attention")
    return full


@Rule
def centred_unless_from_mlx(net: Network) -> None:
    """MLX adds the one to the norms when it turns the convolutions, and knows by these that it has."""
    mixers = (net.body.scope(f"layers.{index}.linear_attn") for index, is_full in enumerate(_full(net)) if not is_full)
    layouts = set(map(is_from_mlx, mixers))
    if len(layouts) > 1:
        raise SourceError("conv1d.weight: has MLX's layout in only some layers. Export the checkpoint again.")
    net.centred_norms = True not in layouts


@Rule
def interval(net: Network) -> None:
    net.keys["full_attention_interval"] = period_of(net, _full(net))


GATED_ATTENTION = Attention(qk_norm="head", gated=True)
ROTARY = Rotary(partial=True, also=("mrope_section", "mrope_interleaved"))
SECTIONS = InterleavedSections(ROTARY, (11, 11, 10))


def _parts(delta_net: DeltaNet, feed_forward: Part) -> list[Part]:
    mixers = linear_hybrid(_full, [GATED_ATTENTION, ROTARY], [delta_net])
    return [Fixed(attn_output_gate=True), centred_unless_from_mlx, PRE_NORMS_AS_NAMED, mixers, feed_forward, interval]


def draft_layer(net: Network, layers: Part) -> None:
    if net.centred_norms:
        layer_apart(net, layers, MTP_COUNT)
    else:
        why = "the MTP layer, which only drafts tokens, and whose norms MLX's tools store in either of two ways"
        net.source.locate("fc.weight", *PLACES_APART).drop("", why)


def separate_projections(model: Model) -> Iterator[Fallback]:
    for name, joined in model.slots.items():
        layer, _, slot = name.removesuffix(".weight").rpartition(".")
        if slot not in JOINED or len(joined.shape) != 2:
            continue
        output = model.slots.get(f"{layer}.ssm_out.weight")
        second = joined.shape[0] // 2 if slot == "ssm_beta_alpha" else output.shape[-1] if output else 0
        if 0 < second < joined.shape[0]:
            halves = zip(JOINED[slot], joined.split(joined.shape[0] - second, second), strict=True)
            yield Fallback(
                JOINED_PROJECTIONS, frozenset([name]), {f"{layer}.{own}.weight": each for own, each in halves}
            )


def joined_projections(model: Model) -> Model:
    model = model.falling_back(model.fallbacks())
    slots = dict(model.slots)
    for layer in [name.removesuffix("ssm_beta.weight") for name in slots if name.endswith("ssm_beta.weight")]:
        for slot, halves in JOINED.items():
            slots[f"{layer}{slot}.weight"] = concatenate([slots.pop(f"{layer}{half}.weight") for half in halves])
    return replace(model, slots=slots)


def absent_mtp(model: Model) -> Model:
    return replace(model, slots=model.falling_back(model.fallbacks()).slots)


MIXTURE = Mixture(
    [
        ALL_LAYERS_ROUTE,
        Router(),
        Experts(),
        SharedExperts(integer("shared_expert_intermediate_size"), "shared_expert", gate="shared_expert_gate"),
    ]
)
TRAITS = Traits(
    fallbacks=[without_mtp, separate_projections],
    peer_layouts={JOINED_PROJECTIONS: joined_projections},
    peer_joins=JOINED,
)
TINY_DENSE = TINY | {
    "num_hidden_layers": 4,
    "rms_norm_eps": 1e-6,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mtp_num_hidden_layers": 1,
}
TINY_MOE = TINY_MIXTURE | TINY_DENSE | {"shared_expert_intermediate_size": 256}

QWEN3_NEXT = Decoder(
    "Qwen3-Next",
    "qwen3next",
    ["Qwen3NextForCausalLM"],
    ["qwen3_next"],
    defaults=DEFAULTS | {"num_key_value_heads": 2, "num_experts_per_tok": 10},
    parts=_parts(DeltaNet(fused=True), MIXTURE),
    inner_width=None,
    towers=[Tower("vision", ["visual", "vision_tower"], QWEN3_5_VISION)],
    mtp=draft_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_MOE,
)
QWEN3_5 = QWEN3_NEXT.variant(
    "Qwen3.5",
    ["Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"],
    ["qwen3_5", "qwen3_5_text"],
    architecture="qwen35",
    defaults=DEFAULTS | {"num_key_value_heads": 4},
    parts=[*_parts(DeltaNet(), FeedForward()), SECTIONS],
    traits=TRAITS,
    tiny=TINY_DENSE,
)
QWEN3_5_MOE = QWEN3_NEXT.variant(
    "Qwen3.5-MoE",
    ["Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"],
    ["qwen3_5_moe", "qwen3_5_moe_text"],
    architecture="qwen35moe",
    defaults=DEFAULTS | {"num_key_value_heads": 2, "num_experts_per_tok": 8},
    parts=[*_parts(DeltaNet(), MIXTURE), SECTIONS],
    traits=replace(TRAITS, peer_layouts={**TRAITS.peer_layouts, ABSENT_MTP: absent_mtp}),
)
MINICPM_V4_6 = Wrapper(
    "MiniCPM-V 4.6",
    "qwen35",
    ["MiniCPMV4_6ForConditionalGeneration"],
    ["minicpmv4_6"],
    text_types=["qwen3_5_text", "qwen3_5_moe_text"],
    towers=[Tower("vision", ["vision_tower", "merger"])],
    tiny={"text_config": TINY_DENSE, "tie_word_embeddings": False},
)

FAMILIES = [QWEN3_NEXT, QWEN3_5, QWEN3_5_MOE, MINICPM_V4_6]
