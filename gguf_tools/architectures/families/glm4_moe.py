"""GLM-4.5 and its successors: DeepSeek V3's experts after ordinary attention, in which half of each head rotates.

GLM-4.5V and Solar Open have the same layers.
"""

from gguf_tools.architectures.decoder import TINY_SIGMOID, Decoder
from gguf_tools.architectures.families.glm4v_tower import GLM4_VISION
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.experts import EXPERT_WIDTH
from gguf_tools.architectures.parts.general import PRE_NORMS_AS_NAMED
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.routing import SIGMOID_MIXTURE
from gguf_tools.architectures.parts.sections import SectionedRotary
from gguf_tools.architectures.parts.towers import Tower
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
ROTARY = Rotary(partial=True)
ATTENTION = Attention(bias=flag("attention_bias"), qk_norm=lambda config: "head" * config.flag("use_qk_norm", False))

GLM4_MOE = Decoder(
    "GLM-4 MoE",
    "glm4moe",
    ["Glm4MoeForCausalLM"],
    ["glm4_moe"],
    defaults=DEFAULTS,
    parts=[PRE_NORMS_AS_NAMED, ATTENTION, ROTARY, SIGMOID_MIXTURE],
    inner_width=None,
    mtp=one_more_layer,
    traits=Traits(fallbacks=[without_mtp]),
    tiny=TINY_SIGMOID | {"attention_bias": True, "num_nextn_predict_layers": 1},
)
GLM4V_MOE = GLM4_MOE.variant(
    "GLM-4.5V",
    ["Glm4vMoeForConditionalGeneration"],
    ["glm4v_moe", "glm4v_moe_text"],
    defaults=DEFAULTS | {"attention_bias": True, "max_position_embeddings": 65536},
    parts=[PRE_NORMS_AS_NAMED, ATTENTION, SectionedRotary(ROTARY, (8, 12, 12)), SIGMOID_MIXTURE],
    towers=[Tower("vision", ["visual", "vision_tower"], GLM4_VISION)],
    tiny=TINY_SIGMOID | {"head_dim": 128},
)
SOLAR_OPEN = GLM4_MOE.variant(
    "Solar Open",
    ["SolarOpenForCausalLM"],
    ["solar_open"],
    defaults=DEFAULTS
    | {
        "first_k_dense_replace": 0,
        "head_dim": 128,
        "intermediate_size": EXPERT_WIDTH,  # no layer is dense, but llama.cpp wants the key
        "partial_rotary_factor": 1.0,
        "rope_theta": 1e6,
    },
    tiny=TINY_SIGMOID | {"first_k_dense_replace": 0},
)

FAMILIES = [GLM4_MOE, GLM4V_MOE, SOLAR_OPEN]
