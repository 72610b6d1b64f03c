"""GLM-4.5 and its successors: DeepSeek V3's experts after ordinary attention, in which half of each head rotates."""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.general import PRE_NORMS_AS_NAMED
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.model import Traits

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

GLM4_MOE = Decoder(
    "GLM-4 MoE",
    "glm4moe",
    ["Glm4MoeForCausalLM"],
    ["glm4_moe"],
    defaults=DEFAULTS,
    parts=[
        PRE_NORMS_AS_NAMED,
        Attention(bias=flag("attention_bias"), qk_norm=lambda config: "head" * config.flag("use_qk_norm", False)),
        Rotary(partial=True),
        SIGMOID_MIXTURE,
    ],
    inner_width=None,
    mtp=one_more_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_SIGMOID | {"attention_bias": True, "num_nextn_predict_layers": 1},
)

FAMILIES = [GLM4_MOE]
