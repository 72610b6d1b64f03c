"""OLMo 2: a norm after each block and none before, and query and key norms that span all heads."""

from gguf_tools.architectures.blocks import Heads, attention, feed_forward, full_width_norms, norms, untied
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings


def olmo2(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(max_position_embeddings=2048, rms_norm_eps=1e-5, rope_theta=1e4)
    config.expect("hidden_act", "silu", "swish")
    config.expect("attention_bias", False)
    config.expect("sliding_window")  # OLMo 3 has the same tensors
    decoder, heads = Decoder.read(source, config), Heads.read_dividing(config)
    width, inner = decoder.width, config.integer("intermediate_size")
    rope = read_rope(config, heads.size, BASIC_SCALINGS)

    def block(layer: Scope, _: int) -> Slots:
        yield from attention(layer.scope("self_attn"), width, heads)
        yield from full_width_norms(layer.scope("self_attn"), heads)
        yield from norms(layer, width, post_attention_norm="post_attention_layernorm")
        yield from feed_forward(layer.scope("mlp"), width, inner)
        yield from norms(layer, width, post_ffw_norm="post_feedforward_layernorm")

    metadata = {"feed_forward_length": inner, **heads.metadata, **rope.metadata}
    return decoder.model("olmo2", block, metadata, ends=untied(decoder.ends()))


FAMILIES = [Family("OLMo 2", "olmo2", ("Olmo2ForCausalLM",), ("olmo2",), olmo2, TINY)]
