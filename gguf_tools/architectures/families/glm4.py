"""The dense GLM-4 models, which rotate neighbouring values in part of each head, and those with a vision tower."""

from dataclasses import replace

from gguf_tools.architectures.decoder import TINY, Decoder
from gguf_tools.architectures.families.glm4v_tower import GLM4_VISION
from gguf_tools.architectures.parts.attention import Attention
from gguf_tools.architectures.parts.feed_forward import FeedForward
from gguf_tools.architectures.parts.general import PRE_NORMS, Norms
from gguf_tools.architectures.parts.mtp import one_more_layer, without_mtp
from gguf_tools.architectures.parts.part import flag
from gguf_tools.architectures.parts.rope import Rotary
from gguf_tools.architectures.parts.sections import SectionedRotary
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.model import Traits

DEFAULTS = {
    "attention_bias": True,
    "head_dim": 128,
    "max_position_embeddings": 131072,
    "num_key_value_heads": 2,
    "partial_rotary_factor": 0.5,
    "rms_norm_eps": 1.5625e-7,
    "rope_theta": 1e4,
}
VISION_DEFAULTS = {"rms_norm_eps": 1e-5, "rope_theta": 1e4}

ROTARY = Rotary(partial=True)
SECTIONED = SectionedRotary(ROTARY, (8, 12, 12))
ATTENTION = Attention(bias=flag("attention_bias"))
# With sections, llama.cpp rotates a head's halves instead.
SECTIONED_ATTENTION = replace(ATTENTION, split_pairs=True, rotated=lambda config: SECTIONED.read(config).width)
POST_NORMS = Norms(post_attention_norm="post_self_attn_layernorm", post_ffw_norm="post_mlp_layernorm")
FUSED = FeedForward(fused="gate_up_proj")

GLM = Decoder(
    "GLM-4 and GLM-Edge",
    "chatglm",
    ["GlmForCausalLM"],
    ["glm"],
    defaults=DEFAULTS,
    parts=[PRE_NORMS, replace(ATTENTION, divides=True), ROTARY, FUSED],
)
GLM4 = Decoder(
    "GLM-4-0414",
    "glm4",
    ["Glm4ForCausalLM"],
    ["glm4"],
    defaults=DEFAULTS,
    parts=[PRE_NORMS, POST_NORMS, ATTENTION, ROTARY, FUSED],
    traits=Traits(fallbacks=[without_mtp]),
)
GLM4V = GLM4.variant(
    "GLM-4.1V",
    ["Glm4vForConditionalGeneration"],
    ["glm4v", "glm4v_text"],
    defaults=VISION_DEFAULTS | {"attention_bias": True, "max_position_embeddings": 32768, "num_key_value_heads": 2},
    parts=[PRE_NORMS, POST_NORMS, SECTIONED_ATTENTION, SECTIONED, FUSED],
    towers=[Tower("vision", ["visual", "vision_tower"], GLM4_VISION)],
)
GLM_OCR = GLM4V.variant(
    "GLM-OCR",
    ["GlmOcrForConditionalGeneration"],
    ["glm_ocr", "glm_ocr_text"],
    defaults=VISION_DEFAULTS | {"max_position_embeddings": 131072, "num_key_value_heads": 8},
    towers=[Tower("vision", ["visual", "vision_tower"])],
    mtp=one_more_layer,
    tiny=TINY | {"num_nextn_predict_layers": 1},
)

FAMILIES = [GLM, GLM4, GLM4V, GLM_OCR]
