"""Nemotron-H: each layer is one mixer, which is Mamba 2, attention without positions, a dense block or experts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gguf_tools import limits
from gguf_tools.architectures.decoder import TINY, TINY_MIXTURE, Decoder, Frame
from gguf_tools.architectures.parts.attention import Attention, Heads, paired_halves
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH, Experts, Mixture, Router, SharedExperts
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, UNGATED, FeedForward
from gguf_tools.architectures.parts.general import ByLayer, Fixed, Keys, Norms, When
from gguf_tools.architectures.parts.mamba2 import Mamba2
from gguf_tools.architectures.parts.mtp import NOT_RUN, add_mtp_layer, without_mtp
from gguf_tools.architectures.parts.part import Group, Network, Part, Rule, Tensors, flag, integer, linear, number
from gguf_tools.architectures.parts.routing import choice_bias, expert_groups
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import NoWindow
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Fallback, Model, Traits, slot_of
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

MAMBA, ATTENTION, DENSE, EXPERTS = "M", "*", "-", "E"
LETTERS = {
    **{"mamba": MAMBA, "linear_attention": MAMBA, "attention": ATTENTION, "full_attention": ATTENTION},
    **{"mlp": DENSE, "moe": EXPERTS},
}
TOWERS = [
    Tower("vision", ["vision_model", "mlp1", "vision_projector", "vision_final_layernorm", "multi_modal_projector"]),
    Tower("audio", ["sound_encoder", "sound_projection", "audio_tower", "embed_audio"]),
]
SPELLINGS = {
    "mamba_n_heads": "mamba_num_heads",
    "mamba_d_head": "mamba_head_dim",
    "mamba_d_state": "ssm_state_size",
    "mamba_n_groups": ("mamba_n_groups", "n_groups"),
    "mamba_d_conv": ("mamba_d_conv", "conv_kernel"),
    "mamba_conv_bias": ("mamba_conv_bias", "use_conv_bias"),
}
MIXER_DEFAULTS = {"mamba_n_heads": 128, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_n_groups": 8}
PATTERN_KEYS = "layers_block_type", "layer_types", "hybrid_override_pattern"
LATENT = integer("moe_latent_size", 0, least=0)  # the width that the routed experts work in
EPSILON = number("layer_norm_epsilon", 1e-5)
ONE_EPSILON = "nemotron_h-one-epsilon"
# Older builds read the first, and newer ones the second.
EPSILONS = Keys({"attention.layer_norm_rms_epsilon": EPSILON, "attention.layer_norm_epsilon": EPSILON})


class NemotronH(Decoder):
    """One class has two architectures: with experts, or with dense blocks."""

    def describe(self, source: Scope, config: Settings) -> Model:
        if text := config.section(config.spelling("llm_config", "text_config")):
            for tower in self.towers:
                tower.leave_out(source)
            source, config = source.scope("language_model"), text
        pattern = _pattern(config, key := config.spelling(*PATTERN_KEYS))
        if DENSE in pattern and EXPERTS in pattern:
            raise config.unsupported(key, "llama.cpp cannot mix dense layers with experts")
        if MAMBA not in pattern or ATTENTION not in pattern:
            raise config.unsupported(key, "a hybrid needs both Mamba and attention layers")
        config = config.with_defaults(head_dim=config.integer("attention_head_dim", 128))
        config = config.with_values(num_hidden_layers=len(pattern))
        return Decoder.describe(NEMOTRON_H_MOE if EXPERTS in pattern else NEMOTRON_H, source, config)


def _pattern(config: Settings, key: str) -> str:
    """A letter for each layer."""
    is_text = key.endswith("pattern")
    pattern = config.text(key) if is_text else "".join(LETTERS.get(kind, "?") for kind in config.list_of(key, str))
    if not 0 < len(pattern) < limits.LAYERS or not set(LETTERS.values()).issuperset(pattern):
        kinds = dict.fromkeys(LETTERS.values() if is_text else LETTERS)
        raise config.invalid(key, f"up to {limits.LAYERS - 1} of {', '.join(kinds)}")
    return pattern


def _kinds(net: Network) -> str:
    return _pattern(net.config, net.config.spelling(*PATTERN_KEYS))


def _per_layer(net: Network, attends: str = "", feeds: str = "") -> Metadata:
    """llama.cpp tells the kinds apart by their zeros. The two letters are those of a layer that only drafts."""
    pattern, kv_count = _kinds(net), Heads.read(net.config).kv_count
    inner = (EXPERT_WIDTH if EXPERTS in pattern else INNER_WIDTH)(net.config)
    return {
        "attention.head_count_kv": [kv_count * (kind == ATTENTION) for kind in pattern + attends],
        "feed_forward_length": [inner * (kind in (DENSE, EXPERTS)) for kind in pattern + feeds],
    }


@Tensors
def latent_projections(net: Network, mixer: Scope, _: int) -> Slots:
    yield from linear(mixer, "fc1_latent_proj", "ffn_latent_down", LATENT(net.config), net.width)
    yield from linear(mixer, "fc2_latent_proj", "ffn_latent_up", net.width, LATENT(net.config))


SIZES = Rule(lambda net: net.keys.update(_per_layer(net)))
SELF_ATTENTION = Attention(module="mixer")
MIXTURE = Mixture(
    [
        Fixed(mlp_bias=False),
        Router(),
        choice_bias(),
        When([latent_projections], LATENT),
        Experts(names=UNGATED, outer_width=LATENT),
        expert_groups,
        SharedExperts(integer("moe_shared_expert_intermediate_size"), names=UNGATED),
        Keys(
            {
                "expert_shared_count": integer("n_shared_experts", 1),
                "expert_weights_norm": flag("norm_topk_prob", True),
                "expert_weights_scale": number("routed_scaling_factor", 1.0),
            }
        ),
        When([Keys({"moe_latent_size": LATENT})], LATENT),
    ],
    ["mixer"],
)


def _parts(third: Mapping[str, Sequence[Part]]) -> list[Part]:
    mamba = [Fixed(mamba_hidden_act=("silu", "swish"), use_bias=False), Mamba2()]
    mixers: dict[str, Sequence[Part]] = {ATTENTION: [SELF_ATTENTION], MAMBA: mamba, **third}
    return [NoWindow(), Norms(attn_norm="norm"), ByLayer(lambda net, index: net.once(_kinds)[index], mixers), EPSILONS]


def draft_layer(net: Network, _: Part) -> None:
    """Two stored layers make one of llama.cpp's."""
    config, mtp = net.config, net.source.scope("mtp")

    def slots(first: Scope, second: Scope) -> Slots:
        yield from net.norms(first, net.width, **{"nextn.enorm": "enorm", "nextn.hnorm": "hnorm"})
        yield from linear(first, "eh_proj", "nextn.eh_proj", net.width, 2 * net.width)
        yield from Group([Norms(attn_norm="norm"), SELF_ATTENTION]).slots(net, first, net.layers)
        yield from Group([Norms(post_attention_norm="norm"), MIXTURE]).slots(net, second, net.layers)
        yield from net.norms(second, net.width, **{"nextn.shared_head_norm": "final_layernorm"})

    drafts = config.integer("num_nextn_predict_layers", 0, least=0)
    key = config.spelling("mtp_hybrid_override_pattern", "mtp_layers_block_type")
    if EXPERTS in _kinds(net) and drafts <= 1 and (key not in config or _pattern(config, key) == ATTENTION + EXPERTS):
        layer = slots(mtp.scope("layers.0"), mtp.scope("layers.1"))
        add_mtp_layer(net, mtp, layer, drafts > 0, _per_layer(net, ATTENTION, EXPERTS))
    else:
        mtp.drop("", NOT_RUN)


def both_epsilons(model: Model) -> Iterator[Fallback]:
    rms, plain = (f"{model.architecture}.{key}" for key in EPSILONS.facts)
    if plain in model.metadata and rms not in model.metadata:
        yield Fallback(ONE_EPSILON, frozenset(), metadata={rms: model.metadata[plain]})


def one_epsilon(model: Model) -> Model:
    oldest = model.falling_back(model.fallbacks())
    return replace(oldest, metadata={key: value for key, value in oldest.metadata.items() if "rms_epsilon" not in key})


def with_paired_halves(model: Model) -> dict[str, Weight]:
    """For a rotation that never comes, which leaves the products of queries and keys alone."""
    size = model.count("attention.key_length")
    turned = {name: weight for name, weight in model.slots.items() if slot_of(name) in ("attn_q", "attn_k")}
    return model.slots | {name: each.rows(paired_halves(each.shape[0] // size, size)) for name, each in turned.items()}


TINY_MAMBA = TINY | {"mamba_num_heads": 8, "mamba_head_dim": 32, "ssm_state_size": 32, "n_groups": 2}
TINY_EXPERTS = {"moe_shared_expert_intermediate_size": 256, "moe_latent_size": 256, "num_nextn_predict_layers": 1}

NEMOTRON_H = NemotronH(
    "Nemotron-H",
    "nemotron_h",
    ["NemotronHForCausalLM", "NemotronH_Nano_VL_V2", "NemotronH_Nano_Omni_Reasoning_V3", "NemotronH_Omni_Reasoning_V3"],
    ["nemotron_h", "nemotron_h_omni"],
    spellings=SPELLINGS,
    defaults=MIXER_DEFAULTS | {"num_key_value_heads": 8, "max_position_embeddings": 4096},
    parts=_parts({DENSE: [FeedForward(bias=flag("mlp_bias"), names=UNGATED, module="mixer"), SIZES]}),
    activation=Fixed(mlp_hidden_act="relu2"),
    epsilon=Part(),
    inner_width=None,
    frame=Frame(["backbone", "model", ""], ["embeddings", "embedding"], norm="norm_f"),
    towers=TOWERS,
    mtp=draft_layer,
    traits=Traits(fallbacks=[both_epsilons], peer_layouts={ONE_EPSILON: one_epsilon}, peer_slots=with_paired_halves),
    tiny=TINY_MAMBA | {"hybrid_override_pattern": "M*-", "num_hidden_layers": 3, "mlp_bias": True},
)
NEMOTRON_H_MOE = replace(
    NEMOTRON_H,
    name="Nemotron-H MoE",
    architecture="nemotron_h_moe",
    parts=_parts({EXPERTS: [SIZES, MIXTURE]}),
    traits=replace(NEMOTRON_H.traits, fallbacks=[without_mtp, both_epsilons]),
    tiny=TINY_MIXTURE | TINY_MAMBA | TINY_EXPERTS | {"hybrid_override_pattern": "M*E", "num_hidden_layers": 3},
)

FAMILIES = [NEMOTRON_H_MOE, NEMOTRON_H]
