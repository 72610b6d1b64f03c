"""Gemma 4: dense, with experts beside the dense block, or with per-layer embeddings and a shared KV cache (E-series).

Sliding and full layers differ in head size, KV heads and rope.
"""

import numpy as np

from gguf_tools.architectures.blocks import Experts, Heads, feed_forward, linear, norms, routed_experts
from gguf_tools.architectures.decoder import TINY, Decoder, text_config
from gguf_tools.architectures.families.gemma3 import DEFAULTS, NORMS, SLIDING, common_keys
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.layer_types import FULL, full_layers
from gguf_tools.architectures.rope import UNSCALED, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.fallbacks import fused_gemma4_experts
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight, constant

ROPES = {
    SLIDING: {"rope_theta": 1e4},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
}
EXPERT_NORMS = {
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
}
NEVER_TURNS = 1e30  # as the divisor of a frequency


def gemma4(source: Scope, config: Settings) -> Model:
    return _model(source, text_config(config).with_defaults(sliding_window=512, hidden_size_per_layer_input=256))


def gemma4_unified(source: Scope, config: Settings) -> Model:
    return _model(source, text_config(config).with_defaults(sliding_window=1024, max_position_embeddings=262144))


def _model(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS | {"vocab_size": 262144})
    config.expect("use_bidirectional_attention", "vision", False)
    leave_out_tower(source, "vision", "vision_tower", "vision_embedder", "embed_vision")
    leave_out_tower(source, "audio", "audio_tower", "embed_audio")
    decoder = Decoder.read(source, config)
    full = [*full_layers(decoder, SLIDING, 6)[:-1], True]  # transformers overrules the config on the last
    if all(full):
        raise config.unsupported("layer_types", "llama.cpp needs at least one sliding layer")
    width, heads, cached = decoder.width, _heads(config, full), _layers_with_cache(config, full)
    widening = 2 if config.flag("use_double_wide_mlp", False) else 1
    inner = [config.integer("intermediate_size") * (widening if i >= cached else 1) for i in range(decoder.layers)]
    own_input = config.integer("hidden_size_per_layer_input", 0, least=0)
    keys_are_values = config.flag("attention_k_eq_v", False)
    experts = None
    if config.flag("enable_moe_block", False):
        experts = Experts.read(
            config, config.spelling("moe_intermediate_size", "expert_intermediate_size"), "top_k_experts"
        )

    def block(layer: Scope, index: int) -> Slots:
        projections = "" if index >= cached else "k" if keys_are_values and full[index] else "kv"
        yield from norms(layer, width, **NORMS)
        yield from _attention(layer.scope("self_attn"), width, heads[index], projections)
        yield from feed_forward(layer.scope("mlp"), width, inner[index])
        if experts:
            yield from _mixture(layer, width, experts)
        if own_input:
            yield from linear(layer, "per_layer_input_gate", "inp_gate", own_input, width)
            yield from linear(layer, "per_layer_projection", "proj", width, own_input)
            yield from norms(layer, width, post_norm="post_per_layer_input_norm")
        yield "layer_output_scale.weight", layer.take("layer_scalar", 1)

    sliding = heads[full.index(False)]
    rope_keys, divisors = _ropes(config, sliding.size, heads[-1].size)
    metadata = {
        **common_keys(config),
        **heads[-1].metadata,
        **rope_keys,
        **(experts.metadata if experts else {}),
        "feed_forward_length": _per_layer(inner),
        "embedding_length_per_layer_input": own_input,
        "attention.head_count_kv": _per_layer([each.kv_count for each in heads]),
        "attention.key_length_swa": sliding.size,
        "attention.value_length_swa": sliding.size,
        "attention.sliding_window": config.integer("sliding_window", most=1 << 31),
        "attention.sliding_window_pattern": [not is_full for is_full in full],
        "attention.shared_kv_layers": decoder.layers - cached,
    }
    others = {"rope_freqs.weight": divisors} | dict(_layer_inputs(decoder, own_input) if own_input else ())
    model = decoder.model("gemma4", block, metadata, others)
    model.fallbacks += fused_gemma4_experts(model.slots)
    return model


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


def _layers_with_cache(config: Settings, full: list[bool]) -> int:
    """The later ones use the keys and values of the last layer of their type that has any."""
    cached = len(full) - config.integer("num_kv_shared_layers", 0, least=0, most=len(full))
    if cached < len(full) and full[:cached][-2:] != [False, True]:
        raise config.unsupported("num_kv_shared_layers", "llama.cpp needs a sliding and then a full layer before them")
    return cached


def _per_layer(values: list[int]) -> int | list[int]:
    return values if len(set(values)) > 1 else values[0]


def _ropes(config: Settings, sliding_size: int, full_size: int) -> tuple[Metadata, Weight]:
    """A proportional rope spaces its frequencies over the whole head, and stops the lowest."""
    config.expect("rope_scaling")
    by_kind = config.section("rope_parameters") or Settings(ROPES, config.file)
    local = read_rope(config, sliding_size, {}, parameters=by_kind.section(SLIDING))
    parameters = by_kind.section(FULL)
    proportional = parameters.text("rope_type", "default") == "proportional"
    rope = read_rope(config, full_size, {"proportional": UNSCALED}, parameters=parameters, partial=proportional)
    divisors = np.full(full_size // 2, NEVER_TURNS)
    divisors[: rope.width // 2] = parameters.number("factor", 1.0) if proportional else 1
    keys: Metadata = {
        "rope.freq_base": rope.base,
        "rope.freq_base_swa": local.base,
        "rope.dimension_count": full_size,
        "rope.dimension_count_swa": sliding_size,
    }
    return keys, constant("config.json", divisors)


def _attention(scope: Scope, width: int, heads: Heads, projections: str) -> Slots:
    """`projections` has those of k and v that the layer makes itself."""
    yield from linear(scope, "q_proj", "attn_q", heads.width, width)
    yield from norms(scope, heads.size, attn_q_norm="q_norm")
    for letter in projections:
        yield from linear(scope, f"{letter}_proj", f"attn_{letter}", heads.kv_width, width)
    if projections:
        yield from norms(scope, heads.size, attn_k_norm="k_norm")
    else:
        for unused in "k_proj.", "v_proj.", "k_norm.":
            scope.drop(unused, "unused, in layers that share an earlier layer's keys and values")
    yield from linear(scope, "o_proj", "attn_output", width, heads.width)


def _mixture(layer: Scope, width: int, experts: Experts) -> Slots:
    yield from norms(layer, width, **EXPERT_NORMS)
    yield from linear(layer, "router.proj", "ffn_gate_inp", experts.count, width)
    yield from routed_experts(layer, width, experts)
    # Parameters of the model, though llama.cpp names them as it does quantization scales.
    yield "ffn_gate_inp.scale", layer.take("router.scale", width)
    yield "ffn_down_exps.scale", layer.take("router.per_expert_scale", experts.count)


def _layer_inputs(decoder: Decoder, size: int) -> Slots:
    body, width = decoder.body, decoder.layers * size
    rows = decoder.config.integer("vocab_size_per_layer_input", 262144, least=decoder.vocabulary)
    yield (
        "per_layer_token_embd.weight",
        body.take("embed_tokens_per_layer.weight", rows, width).rows(range(decoder.vocabulary)),
    )
    yield from linear(body, "per_layer_model_projection", "per_layer_model_proj", width, decoder.width)
    yield from norms(body, size, per_layer_proj_norm="per_layer_projection_norm")


TINY_DENSE = TINY | {"num_hidden_layers": 2, "global_head_dim": 128, "hidden_size_per_layer_input": 0}
TINY_INPUTS = {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": TINY["vocab_size"]}
TINY_EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 256}
NAMES = ("Gemma4ForConditionalGeneration", "Gemma4ForCausalLM"), ("gemma4", "gemma4_text")

FAMILIES = [
    Family("Gemma 4 MoE", "gemma4", *NAMES, gemma4, TINY_DENSE | TINY_EXPERTS),
    Family("Gemma 4", "gemma4", *NAMES, gemma4, TINY_DENSE | TINY_INPUTS),
    Family(
        "Gemma 4 Unified",
        "gemma4",
        ("Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedForCausalLM"),
        ("gemma4_unified", "gemma4_unified_text"),
        gemma4_unified,
        TINY_DENSE,
    ),
]
