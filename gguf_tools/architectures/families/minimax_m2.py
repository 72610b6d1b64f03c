"""MiniMax-M2: experts picked by a biased sigmoid, and query and key norms that span all heads."""

from gguf_tools.architectures.blocks import (
    SIGMOID_GATING,
    Experts,
    Heads,
    attention,
    full_width_norms,
    norms,
    numbered_mixture,
    untied,
)
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {
    "head_dim": 128,
    "max_position_embeddings": 196608,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "rope_theta": 5e6,
}
FIXED = {
    "attention_bias": False,
    "qk_norm_type": "per_layer",
    "scoring_func": "sigmoid",
    "shared_intermediate_size": 0,
    "use_qk_norm": True,
    "use_routing_bias": True,
}


def minimax_m2(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS)
    config.expect("hidden_act", "silu", "swish")
    for key, value in FIXED.items():
        config.expect(key, value)
    decoder, heads = Decoder.read(source, config), Heads.read(config)
    config.expect("attn_type_list", [1] * decoder.layers)
    decoder.keep_within_window()
    width, experts = decoder.width, Experts.read(config, "intermediate_size")
    share = config.integer("rotary_dim", heads.size, most=heads.size) / heads.size
    rope = read_rope(config.with_defaults(partial_rotary_factor=share), heads.size, BASIC_SCALINGS, partial=True)

    def block(layer: Scope, _: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention(layer.scope("self_attn"), width, heads)
        yield from full_width_norms(layer.scope("self_attn"), heads)
        moe = layer.locate("gate.weight", "block_sparse_moe", "mlp")
        yield "exp_probs_b.bias", moe.take("e_score_correction_bias", experts.count)
        yield from numbered_mixture(moe, width, experts)

    metadata = {
        "feed_forward_length": experts.width,
        "expert_gating_func": SIGMOID_GATING,
        **heads.metadata,
        **rope.metadata,
        **experts.metadata,
    }
    return decoder.model("minimax-m2", block, metadata, ends=untied(decoder.ends()))


TINY_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

FAMILIES = [
    Family("MiniMax-M2", "minimax-m2", ("MiniMaxM2ForCausalLM",), ("minimax_m2",), minimax_m2, TINY | TINY_EXPERTS)
]
