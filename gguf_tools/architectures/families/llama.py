"""Llama, Mistral and Mixtral, which are one architecture to llama.cpp."""

from collections.abc import Callable

from gguf_tools.architectures.blocks import (
    PROJECTIONS,
    Experts,
    Heads,
    attention,
    feed_forward,
    linear,
    norms,
    routed_experts,
)
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import FREQUENCY_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

MIXTRAL_NAMES = {"gate": "w1", "up": "w3", "down": "w2"}


def llama(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(max_position_embeddings=2048, rms_norm_eps=1e-6, rope_theta=1e4)
    decoder = Decoder.read(source, config)
    return _model(decoder, _dense(decoder, config.flag("mlp_bias", False)), {}, config.flag("attention_bias", False))


def mistral(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(num_key_value_heads=8, rms_norm_eps=1e-6, rope_theta=1e4, sliding_window=4096)
    decoder = Decoder.read(source, config)
    decoder.keep_within_window()
    return _model(decoder, _dense(decoder), {})


def mixtral(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(num_key_value_heads=8, num_experts_per_tok=2, rms_norm_eps=1e-5, rope_theta=1e6)
    decoder = Decoder.read(source, config)
    decoder.keep_within_window()
    experts = Experts.read(config, "intermediate_size")

    def mixture(layer: Scope) -> Slots:
        moe = layer.locate("gate.weight", "block_sparse_moe", "mlp")
        yield from linear(moe, "gate", "ffn_gate_inp", experts.count, decoder.width)
        names = PROJECTIONS if moe.has("experts.0.gate_proj.weight") else MIXTRAL_NAMES
        yield from routed_experts(moe.scope("experts"), decoder.width, experts, names)

    return _model(decoder, mixture, experts.metadata)


def _dense(decoder: Decoder, bias: bool = False) -> Callable[[Scope], Slots]:
    inner = decoder.config.integer("intermediate_size")
    return lambda layer: feed_forward(layer.scope("mlp"), decoder.width, inner, bias=bias)


def _model(decoder: Decoder, mlp: Callable[[Scope], Slots], metadata: Metadata, bias: bool = False) -> Model:
    config, width = decoder.config, decoder.width
    config.expect("hidden_act", "silu", "swish")
    heads = Heads.read(config)
    rope = read_rope(config, heads.size, FREQUENCY_SCALINGS)

    def block(layer: Scope, _: int) -> Slots:
        yield from norms(layer, width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention(layer.scope("self_attn"), width, heads, bias=bias, output_bias=bias, pair_halves=True)
        yield from mlp(layer)

    metadata = {
        "feed_forward_length": config.integer("intermediate_size"),
        **heads.metadata,
        **rope.metadata,
        **metadata,
    }
    return decoder.model("llama", block, metadata, rope.slots)


FAMILIES = [
    Family(
        "Llama",
        "llama",
        ("LlamaForCausalLM", "LLaMAForCausalLM"),
        ("llama",),
        llama,
        TINY | {"attention_bias": True, "mlp_bias": True},
    ),
    Family("Mistral", "llama", ("MistralForCausalLM",), ("mistral",), mistral, TINY),
    Family("Mixtral", "llama", ("MixtralForCausalLM",), ("mixtral",), mixtral, TINY | {"num_local_experts": 4}),
]
