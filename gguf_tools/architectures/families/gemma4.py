"""Gemma 4: dense, with experts beside the dense block, or with per-layer embeddings and a shared KV cache (E-series).

Sliding and full layers differ in head size, KV heads and rope.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gguf import TokenType

from gguf_tools.architectures.decoder import TANH_GELU, TINY, Decoder
from gguf_tools.architectures.families.gemma3 import DEFAULTS, final_cap
from gguf_tools.architectures.families.gemma4_tower import GEMMA4_AUDIO, GEMMA4_VISION, UNIFIED_AUDIO, UNIFIED_VISION
from gguf_tools.architectures.parts.attention import Heads
from gguf_tools.architectures.parts.experts import Experts, Router, expert_count
from gguf_tools.architectures.parts.feed_forward import INNER_WIDTH, projections
from gguf_tools.architectures.parts.general import SANDWICH_NORMS, Fixed, Norms, Tensor, When
from gguf_tools.architectures.parts.own_inputs import OWN_INPUT, OwnInputs
from gguf_tools.architectures.parts.part import Network, Rule, Tensors, flag, integer, linear, per_layer
from gguf_tools.architectures.parts.proportional_rope import proportional_ropes
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.parts.windows import FULL, SLIDING, full_layers
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Fallback, Model, Traits
from gguf_tools.storage import Settings
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles, read_tokenizer
from gguf_tools.weights import concatenate

ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
# llama.cpp hides control tokens from its chat parser, which needs these to find thoughts and tool calls.
MARKERS = {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>'}


class Layers(NamedTuple):
    """What differs from one to the next."""

    full: list[bool]
    heads: list[Heads]
    inner: list[int]
    cached: int  # the later ones use the keys and values of the last layer of their type that has any

    @classmethod
    def read(cls, net: Network) -> "Layers":
        config, full = net.config, [*full_layers(net, SLIDING, 6)[:-1], True]  # transformers overrules the last
        if all(full):
            raise config.unsupported("layer_types", "llama.cpp needs at least one sliding layer")
        cached = len(full) - config.integer("num_kv_shared_layers", 0, least=0, most=len(full))
        if cached < len(full) and full[:cached][-2:] != [False, True]:
            raise config.unsupported(
                "num_kv_shared_layers", "llama.cpp needs a sliding and then a full layer before them"
            )
        widening = 2 if config.flag("use_double_wide_mlp", False) else 1
        inner = [INNER_WIDTH(config) * (widening if index >= cached else 1) for index in range(net.layers)]
        return cls(full, _heads(config, full), inner, cached)


def _heads(config: Settings, full: list[bool]) -> list[Heads]:
    """Of each layer."""
    if "per_layer_config" in config:
        changes = _per_layer_config(config.section("per_layer_config"), len(full))
    else:
        wide = {"head_dim": config.integer("global_head_dim", 512, most=4096)}
        if config.flag("attention_k_eq_v", False) and "num_global_key_value_heads" in config:
            wide["num_key_value_heads"] = config.integer("num_global_key_value_heads")
        changes = {index: Settings(wide, config.file, config.path) for index, is_full in enumerate(full) if is_full}
    heads = [Heads.read(changes.get(index, config).with_defaults(**config.values)) for index in range(len(full))]
    if len(set(zip(full, heads, strict=True))) > 2:
        raise config.unsupported("per_layer_config", "llama.cpp needs the same heads in all layers of one type")
    return heads


def _per_layer_config(section: Settings, layers: int) -> dict[int, Settings]:
    numbers = {str(index).zfill(digits): index for index in range(layers) for digits in (1, 2, 3)}
    for number in section:
        if number not in numbers:
            raise section.unsupported(number, f"the layers are numbered from 0 to {layers - 1}")
        if unknown := set(section.section(number)) - {"head_dim", "num_key_value_heads"}:
            raise section.section(number).unsupported(min(unknown), "only the heads may differ from layer to layer")
    return {numbers[number]: section.section(number) for number in section}


@Rule
def heads_and_ropes(net: Network) -> None:
    layers = net.once(Layers.read)
    sliding, full = layers.heads[layers.full.index(False)], layers.heads[-1]
    net.keys |= full.metadata
    proportional_ropes(net, ROPES, full.size, sliding.size)
    net.keys["rope.dimension_count_swa"] = sliding.size


@Rule
def sizes_by_layer(net: Network) -> None:
    layers = net.once(Layers.read)
    sliding = layers.heads[layers.full.index(False)]
    net.keys |= {
        "feed_forward_length": per_layer(layers.inner),
        "embedding_length_per_layer_input": OWN_INPUT(net.config),
        "attention.head_count_kv": per_layer([each.kv_count for each in layers.heads]),
        "attention.key_length_swa": sliding.size,
        "attention.value_length_swa": sliding.size,
        "attention.sliding_window": net.config.integer("sliding_window", most=1 << 31),
        "attention.sliding_window_pattern": [not is_full for is_full in layers.full],
        "attention.shared_kv_layers": net.layers - layers.cached,
    }


@Tensors
def attention_and_dense_block(net: Network, layer: Scope, index: int) -> Slots:
    scope, layers = layer.scope("self_attn"), net.once(Layers.read)
    heads, keys_are_values = layers.heads[index], layers.full[index] and net.config.flag("attention_k_eq_v", False)
    yield from linear(scope, "q_proj", "attn_q", heads.width, net.width)
    yield from net.norms(scope, heads.size, attn_q_norm="q_norm")
    if index < layers.cached:
        for letter in "k" if keys_are_values else "kv":
            yield from linear(scope, f"{letter}_proj", f"attn_{letter}", heads.kv_width, net.width)
        yield from net.norms(scope, heads.size, attn_k_norm="k_norm")
    else:
        for unused in "k_proj.", "v_proj.", "k_norm.":
            scope.drop(unused, "unused, in layers that share an earlier layer's keys and values")
    yield from linear(scope, "o_proj", "attn_output", net.width, heads.width)
    yield from projections(layer.scope("mlp"), net.width, layers.inner[index])


MIXTURE = [
    Norms(
        post_ffw_norm_1="post_feedforward_layernorm_1",
        pre_ffw_norm_2="pre_feedforward_layernorm_2",
        post_ffw_norm_2="post_feedforward_layernorm_2",
    ),
    Router("router.proj"),
    Experts(
        lambda config: config.integer(config.spelling("moe_intermediate_size", "expert_intermediate_size")),
        used_key="top_k_experts",
    ),
    Tensor("ffn_gate_inp.scale", "router.scale", [integer("hidden_size")]),
    Tensor("ffn_down_exps.scale", "router.per_expert_scale", [expert_count]),
]


def fused_experts(model: Model) -> Iterator[Fallback]:
    """Older builds load the experts' gate and up projections only as one tensor, which takes no scale."""
    removed: set[str] = set()
    fused = {}
    for name, gate in model.slots.items():
        up = model.slots.get(up_name := name.replace("ffn_gate_exps", "ffn_up_exps"))
        if up_name != name and up and up.shape == gate.shape and len(gate.shape) == 3:
            fused[name.replace("ffn_gate_exps", "ffn_gate_up_exps")] = concatenate([gate, up])
            removed |= {name, up_name}
    if fused:
        yield Fallback("gemma4-separate-experts", frozenset(removed), fused)


def borrowed_keys_and_values(model: Model) -> tuple[str, ...]:
    layers, sharing = model.count("block_count"), model.count("attention.shared_kv_layers")
    return tuple(f"blk.{layer}.attn_{letter}" for layer in range(layers - sharing, layers) for letter in "kv")


def tokenizer(files: TokenizerFiles, size: int) -> Tokenizer:
    vocabulary = files.vocabulary()
    for marker in MARKERS & vocabulary.added.keys():
        vocabulary.types[vocabulary.added[marker].id] = TokenType.USER_DEFINED
    # This algorithm follows the merges themselves, where scores only come close. It has no prefix space.
    if vocabulary.model == "llama" and vocabulary.merges is not None and not vocabulary.add_space_prefix:
        vocabulary.model = vocabulary.pre = "gemma4"
    result = read_tokenizer(files, size, vocabulary)
    if vocabulary.model == "gemma4" and not result.metadata["tokenizer.ggml.add_bos_token"]:
        result.warnings.append("llama.cpp begins every Gemma 4 text with BOS; this tokenizer does not.")
    return result


VISION_MODULES, AUDIO_MODULES = ("vision_tower", "vision_embedder", "embed_vision"), ("audio_tower", "embed_audio")
TINY_DENSE = TINY | {"num_hidden_layers": 2, "global_head_dim": 128, "hidden_size_per_layer_input": 0}
TINY_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 256}

GEMMA4 = Decoder(
    "Gemma 4",
    "gemma4",
    ["Gemma4ForConditionalGeneration", "Gemma4ForCausalLM"],
    ["gemma4", "gemma4_text"],
    defaults=DEFAULTS | {"vocab_size": 262144, "sliding_window": 512, "hidden_size_per_layer_input": 256},
    parts=[
        Fixed(use_bidirectional_attention=("vision", False), attention_bias=False),
        final_cap,
        heads_and_ropes,
        SANDWICH_NORMS,
        attention_and_dense_block,
        When(MIXTURE, flag("enable_moe_block")),
        sizes_by_layer,
        When([OwnInputs()], OWN_INPUT),
        Tensor("layer_output_scale.weight", "layer_scalar", [1]),
    ],
    activation=TANH_GELU,
    inner_width=None,
    towers=[Tower("vision", VISION_MODULES, GEMMA4_VISION), Tower("audio", AUDIO_MODULES, GEMMA4_AUDIO)],
    tokenizer=tokenizer,
    traits=Traits(
        own_scales=("ffn_gate_inp.scale", "ffn_down_exps.scale"),
        fallbacks=[fused_experts],
        peer_surplus=borrowed_keys_and_values,
    ),
    tiny=TINY_DENSE | {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": TINY["vocab_size"]},
)
UNIFIED = GEMMA4.variant(
    "Gemma 4 Unified",
    ["Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedForCausalLM"],
    ["gemma4_unified", "gemma4_unified_text"],
    defaults=DEFAULTS | {"vocab_size": 262144, "sliding_window": 1024, "max_position_embeddings": 262144},
    towers=[Tower("vision", VISION_MODULES, UNIFIED_VISION), Tower("audio", AUDIO_MODULES, UNIFIED_AUDIO)],
    tiny=TINY_DENSE,
)

FAMILIES = [replace(GEMMA4, name="Gemma 4 MoE", tiny=TINY_DENSE | TINY_EXPERTS), GEMMA4, UNIFIED]
