"""Llama, Mistral and Mixtral, which are one architecture to llama.cpp."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from gguf_tools.architectures.blocks import Experts, Heads, attention, feed_forward, norms, numbered_mixture
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import FREQUENCY_SCALINGS, LONGROPE, Rope, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.gguf_file import Metadata
from gguf_tools.model import Model
from gguf_tools.storage import Settings

LLAMA_DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}
MISTRAL_DEFAULTS = {
    "max_position_embeddings": 131072,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "sliding_window": 4096,
}


@dataclass(frozen=True)
class LlamaLayers:
    """The layers of Llama, and of the families that differ from it only in a few numbers."""

    width: int
    inner: int
    heads: Heads
    rope: Rope
    bias: bool
    mlp: Callable[[Scope], Slots]

    @classmethod
    def read(cls, config: Settings, *, may_have_biases: bool = False, rope_keys: Collection[str] = ()) -> "LlamaLayers":
        """`rope_keys` are those that the family deals with itself."""
        config.expect("hidden_act", "silu", "swish")
        for key in "attention_bias", "mlp_bias":
            if config.flag(key, False) and not may_have_biases:
                raise config.unsupported(
                    key, "this family has no biases", "If it is a Llama, pass --architecture llama."
                )
        width, inner, heads = config.integer("hidden_size"), config.integer("intermediate_size"), Heads.read(config)
        rope = read_rope(config, heads.size, FREQUENCY_SCALINGS | {"longrope": LONGROPE}, also=rope_keys)

        def mlp(layer: Scope) -> Slots:
            return feed_forward(layer.scope("mlp"), width, inner, bias=config.flag("mlp_bias", False))

        return cls(width, inner, heads, rope, config.flag("attention_bias", False), mlp)

    def block(self, layer: Scope, _: int) -> Slots:
        yield from norms(layer, self.width, attn_norm="input_layernorm", ffn_norm="post_attention_layernorm")
        yield from attention(
            layer.scope("self_attn"), self.width, self.heads, bias=self.bias, output_bias=self.bias, pair_halves=True
        )
        yield from self.mlp(layer)

    @property
    def metadata(self) -> Metadata:
        return {"feed_forward_length": self.inner, **self.heads.metadata, **self.rope.metadata}

    def model(self, architecture: str, decoder: Decoder, metadata: Metadata) -> Model:
        return decoder.model(architecture, self.block, self.metadata | metadata, self.rope.slots)


def llama(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**LLAMA_DEFAULTS)
    return LlamaLayers.read(config, may_have_biases=True).model("llama", Decoder.read(source, config), {})


def mistral(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**MISTRAL_DEFAULTS)
    return LlamaLayers.read(config).model("llama", mistral_decoder(source, config), {})


def mixtral(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(num_key_value_heads=8, num_experts_per_tok=2, rms_norm_eps=1e-5, rope_theta=1e6)
    decoder, experts = Decoder.read(source, config), Experts.read(config, "intermediate_size")
    decoder.keep_within_window()

    def mixture(layer: Scope) -> Slots:
        return numbered_mixture(layer.locate("gate.weight", "block_sparse_moe", "mlp"), decoder.width, experts)

    return replace(LlamaLayers.read(config), mlp=mixture).model("llama", decoder, experts.metadata)


def mistral_decoder(source: Scope, config: Settings) -> Decoder:
    """Its window is in every layer, or in those that layer_types names."""
    decoder = Decoder.read(source, config)
    if set(config.list_of("layer_types", str)) != {"full_attention"}:
        decoder.keep_within_window()
    return decoder


TINY_BIASED = TINY | {"attention_bias": True, "mlp_bias": True}

FAMILIES = [
    Family("Llama", "llama", ("LlamaForCausalLM", "LLaMAForCausalLM"), ("llama",), llama, TINY_BIASED),
    Family("Mistral", "llama", ("MistralForCausalLM", "MinistralForCausalLM"), ("mistral", "ministral"), mistral, TINY),
    Family("Mixtral", "llama", ("MixtralForCausalLM",), ("mixtral",), mixtral, TINY | {"num_local_experts": 4}),
]
