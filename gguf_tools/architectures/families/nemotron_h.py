"""Nemotron-H: each layer is one mixer, which is Mamba 2, attention without positions, a dense block or experts."""

from dataclasses import dataclass

from gguf_tools import limits
from gguf_tools.architectures.blocks import Experts, Heads, attention, feed_forward, linear, norms, routed_experts
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.mamba2 import Mamba2
from gguf_tools.architectures.mtp import NOT_RUN, add_mtp_layer
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

MAMBA, ATTENTION, DENSE, EXPERTS = "M", "*", "-", "E"
LETTERS = {
    **{"mamba": MAMBA, "linear_attention": MAMBA, "attention": ATTENTION, "full_attention": ATTENTION},
    **{"mlp": DENSE, "moe": EXPERTS},
}
UNGATED = {"up": "up_proj", "down": "down_proj"}
VISION = "vision_model", "mlp1", "vision_projector", "vision_final_layernorm", "multi_modal_projector"
AUDIO = "sound_encoder", "sound_projection", "audio_tower", "embed_audio"


def nemotron_h(source: Scope, config: Settings) -> Model:
    if text := config.section(config.spelling("llm_config", "text_config")):
        leave_out_tower(source, "vision", *VISION)
        leave_out_tower(source, "audio", *AUDIO)
        return _model(source.scope("language_model"), text)
    return _model(source, config)


def _model(source: Scope, config: Settings) -> Model:
    key = config.spelling("layers_block_type", "layer_types", "hybrid_override_pattern")
    pattern = _pattern(config, key)
    if DENSE in pattern and EXPERTS in pattern:
        raise config.unsupported(key, "llama.cpp cannot mix dense layers with experts")
    if MAMBA not in pattern or ATTENTION not in pattern:
        raise config.unsupported(key, "a hybrid needs both Mamba and attention layers")
    config = Settings({**config.values, "num_hidden_layers": len(pattern)}, config.file, config.path).with_defaults(
        head_dim=config.integer("attention_head_dim", 128), num_key_value_heads=8, max_position_embeddings=4096
    )
    config.expect("mlp_hidden_act", "relu2")
    config.expect("attention_bias", False)
    decoder = Decoder.read(source, config, source.locate("norm_f.weight", "backbone", "model", ""))
    decoder.keep_within_window()
    width, heads, mamba = decoder.width, Heads.read(config), Mamba2.read(config)
    mixture = Mixture.read(config) if EXPERTS in pattern else None
    inner = mixture.experts.width if mixture else config.integer("intermediate_size")

    def mixer(layer: Scope, kind: str, norm: str = "attn_norm") -> Slots:
        yield from norms(layer, width, **{norm: "norm"})
        scope = layer.scope("mixer")
        if kind == MAMBA:
            yield from mamba.slots(scope)
        elif kind == ATTENTION:
            yield from attention(scope, width, heads)
        elif mixture:
            yield from mixture.slots(scope)
        else:
            yield from feed_forward(scope, width, inner, bias=config.flag("mlp_bias", False), names=UNGATED)

    def per_layer(attends: str, feeds: str) -> Metadata:
        """llama.cpp tells the kinds apart by their zeros."""
        return {
            "attention.head_count_kv": [heads.kv_count * (kind == ATTENTION) for kind in pattern + attends],
            "feed_forward_length": [inner * (kind in (DENSE, EXPERTS)) for kind in pattern + feeds],
        }

    def draft(first: Scope, second: Scope) -> Slots:
        """Two stored layers make one of llama.cpp's."""
        yield from norms(first, width, **{"nextn.enorm": "enorm", "nextn.hnorm": "hnorm"})
        yield from linear(first, "eh_proj", "nextn.eh_proj", width, 2 * width)
        yield from mixer(first, ATTENTION)
        yield from mixer(second, EXPERTS, "post_attention_norm")
        yield from norms(second, width, **{"nextn.shared_head_norm": "final_layernorm"})

    epsilon = config.number("layer_norm_epsilon", 1e-5)
    metadata = heads.metadata | mamba.metadata | per_layer("", "") | (mixture.metadata if mixture else {})
    # Older builds read the first, and newer ones the second.
    metadata |= {"attention.layer_norm_rms_epsilon": epsilon, "attention.layer_norm_epsilon": epsilon}
    architecture = "nemotron_h_moe" if mixture else "nemotron_h"
    ends = decoder.ends("embedding" if decoder.body.has("embedding.weight") else "embeddings", "norm_f")
    model = decoder.model(architecture, lambda layer, index: mixer(layer, pattern[index]), metadata, ends=ends)

    mtp, drafts = source.scope("mtp"), config.integer("num_nextn_predict_layers", 0, least=0)
    key = config.spelling("mtp_hybrid_override_pattern", "mtp_layers_block_type")
    if mixture and drafts <= 1 and (key not in config or _pattern(config, key) == ATTENTION + EXPERTS):
        layer = draft(mtp.scope("layers.0"), mtp.scope("layers.1"))
        add_mtp_layer(model, mtp, layer, drafts > 0, per_layer(ATTENTION, EXPERTS))
    else:
        mtp.drop("", NOT_RUN)
    return model


def _pattern(config: Settings, key: str) -> str:
    """A letter for each layer."""
    is_text = key.endswith("pattern")
    pattern = config.text(key) if is_text else "".join(LETTERS.get(kind, "?") for kind in config.list_of(key, str))
    if not 0 < len(pattern) < limits.LAYERS or not set(LETTERS.values()).issuperset(pattern):
        kinds = dict.fromkeys(LETTERS.values() if is_text else LETTERS)
        raise config.invalid(key, f"up to {limits.LAYERS - 1} of {', '.join(kinds)}")
    return pattern


@dataclass(frozen=True)
class Mixture:
    width: int
    experts: Experts
    shared: int
    latent: int  # the width that the routed experts work in, or zero
    metadata: Metadata

    @classmethod
    def read(cls, config: Settings) -> "Mixture":
        config.expect("mlp_bias", False)
        experts = Experts.read(config, "moe_intermediate_size")
        shared = config.integer("moe_shared_expert_intermediate_size")
        latent = config.integer("moe_latent_size", 0, least=0)
        metadata = experts.metadata | {
            **experts.groups(config),
            "expert_shared_feed_forward_length": shared,
            "expert_shared_count": config.integer("n_shared_experts", 1),
            "expert_weights_norm": config.flag("norm_topk_prob", True),
            "expert_weights_scale": config.number("routed_scaling_factor", 1.0),
            **({"moe_latent_size": latent} if latent else {}),
        }
        return cls(config.integer("hidden_size"), experts, shared, latent, metadata)

    def slots(self, scope: Scope) -> Slots:
        yield from linear(scope, "gate", "ffn_gate_inp", self.experts.count, self.width)
        yield "exp_probs_b.bias", scope.take("gate.e_score_correction_bias", self.experts.count)
        if self.latent:
            yield from linear(scope, "fc1_latent_proj", "ffn_latent_down", self.latent, self.width)
            yield from linear(scope, "fc2_latent_proj", "ffn_latent_up", self.width, self.latent)
        yield from routed_experts(scope, self.latent or self.width, self.experts, UNGATED)
        yield from feed_forward(scope.scope("shared_experts"), self.width, self.shared, suffix="_shexp", names=UNGATED)


TINY_MAMBA = TINY | {"mamba_num_heads": 8, "mamba_head_dim": 32, "ssm_state_size": 32, "n_groups": 2}
TINY_EXPERTS = {
    "hybrid_override_pattern": "M*E",
    "num_hidden_layers": 3,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "moe_shared_expert_intermediate_size": 256,
    "moe_latent_size": 256,
    "num_nextn_predict_layers": 1,
}
TINY_DENSE = {"hybrid_override_pattern": "M*-", "num_hidden_layers": 3, "mlp_bias": True}
WRAPPERS = "NemotronH_Nano_VL_V2", "NemotronH_Nano_Omni_Reasoning_V3", "NemotronH_Omni_Reasoning_V3"
NAMES = ("NemotronHForCausalLM", *WRAPPERS), ("nemotron_h", "nemotron_h_omni")

FAMILIES = [
    Family("Nemotron-H MoE", "nemotron_h_moe", *NAMES, nemotron_h, TINY_MAMBA | TINY_EXPERTS),
    Family("Nemotron-H", "nemotron_h", *NAMES, nemotron_h, TINY_MAMBA | TINY_DENSE),
]
