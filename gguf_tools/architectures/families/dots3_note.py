"""dots3-note: gated latent attention of two shapes. Some layers have an indexer, and the others a window."""

import math

import numpy as np

from gguf_tools.architectures.decoder import TINY_LATENT, Decoder
from gguf_tools.architectures.parts.attention import paired_halves
from gguf_tools.architectures.parts.dense_layers import dense_as_listed
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH
from gguf_tools.architectures.parts.general import PRE_NORMS, Adjusted, Fixed
from gguf_tools.architectures.parts.indexer import TINY_INDEXER, Indexer, IndexerHeads
from gguf_tools.architectures.parts.latent_attention import ROTATED, LatentAttention, LatentHeads
from gguf_tools.architectures.parts.mtp import NOT_RUN
from gguf_tools.architectures.parts.part import Network, Part, Rule, linear
from gguf_tools.architectures.parts.rope import read_rope, rope_parameters
from gguf_tools.architectures.parts.routing import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.weights import Weight

INDEXED, BY_LAYER = "indexed_attention", "per_layer_config"
DEFAULTS = {
    "first_k_dense_replace": 1,
    "index_head_dim": 128,
    "index_n_heads": 64,
    "index_topk": 2048,
    "kv_lora_rank": 512,
    "max_position_embeddings": 524288,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "q_lora_rank": 1024,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 8e7,
    "routed_scaling_factor": 1.0,
    "swa_rope_theta": 5e4,
    "v_head_dim": 128,
}
# Published configs have these with swa_ before them.
SLIDING_DEFAULTS = {
    "num_attention_heads": 64,
    "q_lora_rank": 1024,
    "kv_lora_rank": 1024,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
SLIDING_KEYS = "kv_lora_rank", "key_length", "value_length", "key_length_mla", "value_length_mla"


def _indexed(net: Network) -> list[bool]:
    """Published configs call these layers full."""
    config, kinds = net.config, net.config.list_of("layer_types", str)[: net.layers]
    if not kinds:
        return [
            index < 2 or index % 4 == 1 or not config.flag("use_sliding_window", True) for index in range(net.layers)
        ]
    if len(kinds) != net.layers or not {FULL, INDEXED, SLIDING}.issuperset(kinds):
        raise config.invalid("layer_types", f"a list of {net.layers} items, each {FULL}, {INDEXED} or {SLIDING}")
    if FULL in kinds and not config.flag("use_dsa", BY_LAYER not in config):
        raise config.unsupported("layer_types", "llama.cpp needs an indexer in each layer that has no window")
    return [kind != SLIDING for kind in kinds]


def _sliding_shape(net: Network) -> LatentHeads:
    config, full = net.config, LatentHeads.read(net.config)
    if BY_LAYER in config:  # as transformers saves it
        listed = config.section(BY_LAYER)
        own = {key.lstrip("0") or "0": listed.section(key).with_defaults(**config.values) for key in listed}
        shapes = [LatentHeads.read(own.get(str(index), config)) for index in range(net.layers)]
        shape = next((each for each, indexed in zip(shapes, net.once(_indexed), strict=True) if not indexed), full)
        if shapes != [full if indexed else shape for indexed in net.once(_indexed)]:
            raise config.unsupported(BY_LAYER, "llama.cpp has one shape of attention for each kind of layer")
    else:
        stated = config.with_defaults(**{f"swa_{key}": value for key, value in SLIDING_DEFAULTS.items()})
        shape = LatentHeads.read(stated.respelled(**{key: f"swa_{key}" for key in SLIDING_DEFAULTS}))
    for key, is_same in (
        ("q_lora_rank", shape.query_rank == full.query_rank),
        ("qk_rope_head_dim", shape.rotated == full.rotated),
    ):
        if not is_same:
            raise config.unsupported(key, "llama.cpp needs the same in the sliding layers")
    return shape


class GatedAttention(LatentAttention):
    def metadata(self, net: Network) -> Metadata:
        sliding, window = (
            net.once(_sliding_shape).metadata,
            net.config.spelling("sliding_window", "sliding_window_size"),
        )
        return super().metadata(net) | {
            "attention.head_count": [self.shape(net, index).heads for index in range(net.layers)],
            **{f"attention.{key}_swa": sliding[f"attention.{key}"] for key in SLIDING_KEYS},
            "attention.sliding_window": net.config.integer(window, 512, most=1 << 30),
            "attention.sliding_window_pattern": [not indexed for indexed in net.once(_indexed)],
        }

    def shape(self, net: Network, index: int) -> LatentHeads:
        return super().shape(net, index) if net.once(_indexed)[index] else net.once(_sliding_shape)

    def slots(self, net: Network, layer: Scope, index: int) -> Slots:
        scope, shape = layer.scope(self.module), self.shape(net, index)
        yield from super().slots(net, layer, index)
        yield from net.norms(scope, shape.rotated, attn_k_norm="k_rope_only_layernorm")
        yield from linear(scope, "g_proj", "attn_gate", shape.heads, net.width)


def _rescaled(net: Network, norm: Weight) -> Weight:
    """The source multiplies each latent vector after its norm."""
    return norm.times(math.sqrt(net.width / norm.size)) if net.config.flag("apply_mla_qkv_lora_rescale", True) else norm


class PairedIndexer(Indexer):
    """The source rotates neighbours, but in this architecture's indexer llama.cpp rotates halves."""

    def tensors(self, net: Network, scope: Scope, shape: IndexerHeads) -> Slots:
        rotated = ROTATED(net.config)
        head = np.concatenate([paired_halves(1, rotated).argsort(), np.arange(rotated, shape.size)])
        for slot, weight in super().tensors(net, scope, shape):
            is_rotated = slot != "indexer.proj.weight"
            yield (
                slot,
                weight.rows(np.arange(weight.shape[0]).reshape(-1, shape.size)[:, head]) if is_rotated else weight,
            )


@Rule
def two_bases(net: Network) -> None:
    """transformers saves the rotated values once more, as a share of the head."""
    stated, share = rope_parameters(net.config), {"partial_rotary_factor": None}
    config = net.config.with_values(rope_parameters=None, **share)

    def base(kind: str, key: str) -> float:
        parameters = (stated.section(kind) if stated.objects() else stated).with_values(**share)
        own = config if stated else config.respelled(rope_theta=key)
        return read_rope(own, ROTATED(config), {}, parameters=parameters).base

    net.keys |= {
        "rope.dimension_count": ROTATED(config),
        "rope.freq_base": base(stated.spelling(INDEXED, FULL), "rope_theta"),
        "rope.freq_base_swa": base(SLIDING, "swa_rope_theta"),
    }


@Rule
def shared_as_wide_as_routed(net: Network) -> None:
    key = net.config.spelling("moe_shared_expert_intermediate_size", "shared_experts_intermediate_size")
    net.config.expect(key, EXPERT_WIDTH(net.config))


def drop_drafts(net: Network, layers: Part) -> None:
    net.body.drop("mtp.", NOT_RUN)
    if (layer := net.body.scope(f"layers.{net.layers}")).has("enorm.weight"):
        layer.drop("", NOT_RUN)


TINY = {"layer_types": [FULL, SLIDING], "sliding_window_size": 4, "swa_num_attention_heads": 2}

DOTS3_NOTE = Decoder(
    "dots3-note",
    "dots3note",
    ["Dots3NoteForCausalLM", "Dots3NoteForConditionalGeneration", "Dots3NoteTextForCausalLM"],
    ["dots3_note", "dots3_note_text"],
    defaults=DEFAULTS,
    parts=[
        Fixed(use_dsa=True, k_rope_only_layernorm=True, rope_interleave=True, indexer_rope_interleave=True),
        Fixed(attention_gate_type="headwise", swa_attention_gate_type="headwise"),
        Fixed(normalization="RMSNorm", final_norm="RMSNorm", use_dynamic_rsf=False, mlp_bias=False),
        PRE_NORMS,
        Adjusted(
            [GatedAttention(fixed_epsilon=False)],
            {"attn_q_a_norm.weight": _rescaled, "attn_kv_a_norm.weight": _rescaled},
        ),
        two_bases,
        PairedIndexer(_indexed),
        dense_as_listed,
        shared_as_wide_as_routed,
        SIGMOID_MIXTURE,
    ],
    inner_width=None,
    towers=[Tower("vision", ["vision_encoder", "vision_tower"]), Tower("audio", ["audio_encoder", "audio_tower"])],
    mtp=drop_drafts,
    tiny=TINY_LATENT | TINY_INDEXER | TINY | {"swa_q_lora_rank": 256, "swa_kv_lora_rank": 256},
)

FAMILIES = [DOTS3_NOTE]
