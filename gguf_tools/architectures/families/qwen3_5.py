"""Qwen3-Next, Qwen3.5 and its successors: linear attention, with gated full attention in every few layers."""

from collections.abc import Callable

from gguf_tools.architectures.blocks import Experts, Heads, feed_forward, is_from_mlx, linear, norms, routed_experts
from gguf_tools.architectures.decoder import TINY, Decoder, plus_one, text_config
from gguf_tools.architectures.delta_net import DeltaNet
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.layer_types import full_layers, period_of
from gguf_tools.architectures.mtp import NOT_RUN, add_mtp_layer
from gguf_tools.architectures.rope import BASIC_SCALINGS, Rope, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.architectures.towers import leave_out_tower
from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

FeedForward = tuple[Callable[[Scope], Slots], Metadata]

DEFAULTS = {
    "head_dim": 256,
    "max_position_embeddings": 32768,
    "partial_rotary_factor": 0.25,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
NORMS = {"attn_norm": "input_layernorm", "post_attention_norm": "post_attention_layernorm"}
MTP_NORMS = {
    "nextn.enorm": "pre_fc_norm_embedding",
    "nextn.hnorm": "pre_fc_norm_hidden",
    "nextn.shared_head_norm": "norm",
}


def qwen3_next(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(num_key_value_heads=2, num_experts_per_tok=10)
    return _model("qwen3next", source, config, _mixture(config))


def qwen3_5(source: Scope, config: Settings) -> Model:
    config = text_config(config).with_defaults(num_key_value_heads=4)
    return _model("qwen35", source, config, _dense(config))


def qwen3_5_moe(source: Scope, config: Settings) -> Model:
    config = text_config(config).with_defaults(num_key_value_heads=2, num_experts_per_tok=8)
    return _model("qwen35moe", source, config, _mixture(config))


def _dense(config: Settings) -> FeedForward:
    width, inner = config.integer("hidden_size"), config.integer("intermediate_size")
    return lambda mlp: feed_forward(mlp, width, inner), {"feed_forward_length": inner}


def _mixture(config: Settings) -> FeedForward:
    config.expect("norm_topk_prob", True)
    config.expect("decoder_sparse_step", 1)
    config.expect("mlp_only_layers", [])
    width, shared = config.integer("hidden_size"), config.integer("shared_expert_intermediate_size")
    experts = Experts.read(config, "moe_intermediate_size")

    def slots(mlp: Scope) -> Slots:
        yield from linear(mlp, "gate", "ffn_gate_inp", experts.count, width)
        yield from routed_experts(mlp, width, experts)
        yield "ffn_gate_inp_shexp.weight", mlp.take("shared_expert_gate.weight", 1, width).reshape(width)
        yield from feed_forward(mlp.scope("shared_expert"), width, shared, suffix="_shexp")

    return slots, experts.metadata | {"expert_shared_feed_forward_length": shared}


def _model(architecture: str, source: Scope, config: Settings, mlp: FeedForward) -> Model:
    config = config.with_defaults(**DEFAULTS)
    config.expect("hidden_act", "silu", "swish")
    config.expect("attention_bias", False)
    config.expect("attn_output_gate", True)
    leave_out_tower(source, "vision", "visual", "vision_tower")
    decoder, heads, delta = Decoder.read(source, config), Heads.read(config), DeltaNet.read(config)
    width, is_next = decoder.width, architecture == "qwen3next"
    mlp_slots, mlp_keys = mlp
    full = full_layers(decoder, "linear_attention", config.integer("full_attention_interval", 4))
    if all(full):
        raise config.unsupported("layer_types", "llama.cpp needs at least one layer of linear attention")
    rope = read_rope(config, heads.size, BASIC_SCALINGS, partial=True, also=("mrope_section", "mrope_interleaved"))
    if config.number("rms_norm_eps") > 1e-5:
        source.warn(
            "rms_norm_eps is above 1e-5. The newest llama.cpp also uses it where linear attention has a fixed 1e-6, "
            "so its logits may differ a little."
        )

    # MLX adds the one to the norms when it turns the convolutions, and knows by these that it has.
    layouts = {is_from_mlx(decoder.body.scope(f"layers.{i}.linear_attn")) for i in range(len(full)) if not full[i]}
    from_mlx = True in layouts
    if len(layouts) > 1:
        raise SourceError("conv1d.weight: has MLX's layout in only some layers. Export the checkpoint again.")
    whole: Callable[[Slots], Slots] = iter if from_mlx else plus_one

    def block(layer: Scope, is_full: bool) -> Slots:
        yield from whole(norms(layer, width, **NORMS))
        if is_full:
            yield from _gated_attention(layer.scope("self_attn"), width, heads)
            yield from whole(norms(layer.scope("self_attn"), heads.size, attn_q_norm="q_norm", attn_k_norm="k_norm"))
        else:
            yield from (delta.fused if is_next else delta.separate)(layer.scope("linear_attn"))
        yield from mlp_slots(layer.scope("mlp"))

    def draft(mtp: Scope) -> Slots:
        yield from block(mtp.scope("layers.0"), True)
        yield from linear(mtp, "fc", "nextn.eh_proj", width, 2 * width)
        yield from plus_one(norms(mtp, width, **MTP_NORMS))
        for index in range(1, config.integer("mtp_num_hidden_layers", 1, least=0, most=64)):
            mtp.drop(f"layers.{index}.", NOT_RUN)

    metadata = heads.metadata | rope.metadata | delta.metadata | mlp_keys
    metadata["full_attention_interval"] = period_of(decoder, full)
    if not is_next:
        metadata["rope.dimension_sections"] = _sections(source, rope)
    ends = decoder.ends() if from_mlx else decoder.ends_plus_one()
    model = decoder.model(architecture, lambda layer, i: block(layer, full[i]), metadata, ends=ends)
    mtp = source.locate("fc.weight", "mtp", "model.mtp", "model.language_model.mtp", "language_model.mtp")
    if from_mlx:
        mtp.drop("", "the MTP layer, which only drafts tokens, and whose norms MLX's tools store in either of two ways")
    else:
        add_mtp_layer(model, mtp, draft(mtp), config.integer("mtp_num_hidden_layers", 0, least=0) > 0)
    return model


def _gated_attention(scope: Scope, width: int, heads: Heads) -> Slots:
    """Each head's queries are followed by the gate of its output."""
    for letter, rows in ("q", 2 * heads.width), ("k", heads.kv_width), ("v", heads.kv_width):
        yield from linear(scope, f"{letter}_proj", f"attn_{letter}", rows, width)
    yield from linear(scope, "o_proj", "attn_output", width, heads.width)


def _sections(source: Scope, rope: Rope) -> list[int]:
    """How many frequencies follow an image's time, height and width. They take turns, and in text all are one."""
    sections, pairs = rope.parameters.list_of("mrope_section", int) or [11, 11, 10], rope.width // 2
    if len(sections) != 3 or not all(0 < count <= 4096 for count in sections):
        raise rope.parameters.invalid("mrope_section", "three counts from 1 to 4,096")
    if any(turn >= 3 * sections[turn % 3] for turn in range(min(pairs, sum(sections)))):
        source.warn(
            f"mrope_section {sections} would leave frequencies unrotated in llama.cpp, and was evened out. "
            "Text is exact; positions within images differ."
        )
        sections = [len(range(axis, pairs, 3)) for axis in range(3)]
    return [*sections, 0]


TINY_DENSE = TINY | {
    "num_hidden_layers": 4,
    "rms_norm_eps": 1e-6,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "mtp_num_hidden_layers": 1,
}
TINY_MOE = TINY_DENSE | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
    "shared_expert_intermediate_size": 256,
}

FAMILIES = [
    Family("Qwen3-Next", "qwen3next", ("Qwen3NextForCausalLM",), ("qwen3_next",), qwen3_next, TINY_MOE),
    Family(
        "Qwen3.5",
        "qwen35",
        ("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"),
        ("qwen3_5", "qwen3_5_text"),
        qwen3_5,
        TINY_DENSE,
    ),
    Family(
        "Qwen3.5-MoE",
        "qwen35moe",
        ("Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"),
        ("qwen3_5_moe", "qwen3_5_moe_text"),
        qwen3_5_moe,
        TINY_MOE,
    ),
]
