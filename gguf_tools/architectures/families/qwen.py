"""Qwen2, Qwen3 and Qwen3-MoE."""

from gguf_tools.architectures.blocks import Experts, Heads, attention, feed_forward, linear, norms, routed_experts
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096}


def qwen2(source: Scope, config: Settings) -> Model:
    Heads.read_dividing(config)
    return _model("qwen2", source, config)


def qwen3(source: Scope, config: Settings) -> Model:
    config.expect("attention_bias", False)
    return _model("qwen3", source, config.with_defaults(head_dim=128))


def qwen3_moe(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(norm_topk_prob=False, num_experts_per_tok=8)
    config.expect("attention_bias", False)
    config.expect("norm_topk_prob", True)
    config.expect("decoder_sparse_step", 1)
    config.expect("mlp_only_layers", [])
    return _model("qwen3moe", source, config, Experts.read(config, "moe_intermediate_size"))


def _model(architecture: str, source: Scope, config: Settings, experts: Experts | None = None) -> Model:
    config = config.with_defaults(**DEFAULTS)
    config.expect("hidden_act", "silu", "swish")
    decoder, heads = Decoder.read(source, config), Heads.read(config)
    width, inner = decoder.width, config.integer("intermediate_size")
    rope = read_rope(config, heads.size, BASIC_SCALINGS)
    if config.flag("use_sliding_window", False) and (experts or _has_sliding_layers(decoder)):
        decoder.keep_within_window()

    def block(layer: Scope, _: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention(layer.scope("self_attn"), width, heads, bias=architecture == "qwen2")
        if architecture != "qwen2":
            yield from norms(layer.scope("self_attn"), heads.size, attn_q_norm="q_norm", attn_k_norm="k_norm")
        if experts:
            yield from linear(layer, "mlp.gate", "ffn_gate_inp", experts.count, width)
            yield from routed_experts(layer.scope("mlp"), width, experts)
        else:
            yield from feed_forward(layer.scope("mlp"), width, inner)

    metadata = {
        "feed_forward_length": inner,
        **heads.metadata,
        **rope.metadata,
        **(experts.metadata if experts else {}),
    }
    return decoder.model(architecture, block, metadata)


def _has_sliding_layers(decoder: Decoder) -> bool:
    if kinds := decoder.config.list_of("layer_types", str):
        return any(kind != "full_attention" for kind in kinds)
    return decoder.config.integer("max_window_layers", 28, least=0) < decoder.layers


TINY_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256, "norm_topk_prob": True}

FAMILIES = [
    Family("Qwen2", "qwen2", ("Qwen2ForCausalLM",), ("qwen2",), qwen2, TINY),
    Family("Qwen3", "qwen3", ("Qwen3ForCausalLM",), ("qwen3",), qwen3, TINY),
    Family("Qwen3-MoE", "qwen3moe", ("Qwen3MoeForCausalLM",), ("qwen3_moe",), qwen3_moe, TINY | TINY_EXPERTS),
]
