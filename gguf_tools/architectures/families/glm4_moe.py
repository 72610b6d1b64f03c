"""GLM-4.5 and its successors: DeepSeek V3's experts after ordinary attention, in which half of each head rotates."""

from gguf_tools.architectures.blocks import Heads, attention, norms
from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.deepseek_moe import TINY_MIXTURE, Mixture, add_predictor
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.rope import BASIC_SCALINGS, read_rope
from gguf_tools.architectures.scope import Scope, Slots
from gguf_tools.model import Model
from gguf_tools.storage import Settings

DEFAULTS = {
    "first_k_dense_replace": 1,
    "max_position_embeddings": 131072,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 8,
    "num_key_value_heads": 8,
    "partial_rotary_factor": 0.5,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "routed_scaling_factor": 1.0,
    "topk_group": 1,
}


def glm4_moe(source: Scope, config: Settings) -> Model:
    config = config.with_defaults(**DEFAULTS)
    decoder, heads, mixture = Decoder.read(source, config), Heads.read(config), Mixture.read(config)
    rope = read_rope(config, heads.size, BASIC_SCALINGS, partial=True)

    def block(layer: Scope, index: int) -> Slots:
        yield from norms(
            layer, decoder.width, attn_norm="input_layernorm", post_attention_norm="post_attention_layernorm"
        )
        yield from attention(layer.scope("self_attn"), decoder.width, heads, bias=config.flag("attention_bias", False))
        if config.flag("use_qk_norm", False):
            yield from norms(layer.scope("self_attn"), heads.size, attn_q_norm="q_norm", attn_k_norm="k_norm")
        yield from mixture.slots(layer.scope("mlp"), index)

    model = decoder.model("glm4moe", block, heads.metadata | rope.metadata | mixture.metadata)
    add_predictor(model, decoder, block)
    return model


FAMILIES = [
    Family(
        "GLM-4 MoE",
        "glm4moe",
        ("Glm4MoeForCausalLM",),
        ("glm4_moe",),
        glm4_moe,
        TINY | TINY_MIXTURE | {"attention_bias": True, "num_nextn_predict_layers": 1},
    )
]
