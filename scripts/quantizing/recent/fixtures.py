"""For each fixture: its family, its recipe, its seed, and the pattern of its shards' names if it has two."""

import torch

from scripts.quantizing.recent import families
from scripts.quantizing.recent.recipes import (
    auto_round,
    bf16,
    compressed_tensors,
    gpt_oss_mxfp4,
    hf_fp8,
    modelopt,
    phi4mm,
)

# fmt: off

NVFP4, PROJECTIONS = "NVFP4_DEFAULT_CFG", r"(?<!eh)_proj|_proj_with_mqa|in_proj_qkv|in_proj_z|\.w[123]"
SHARDS = "model-{:05}-of-{:05}.safetensors"
SMALL_DELTA_NET = dict(linear_key_head_dim=32, linear_value_head_dim=32)
FIXTURES = {
    "qwen3_5-modelopt-nvfp4": lambda: (families.qwen3_5(num_key_value_heads=1), modelopt(NVFP4)),
    "qwen3_5-modelopt-mixed": lambda: (
        families.qwen3_5(num_attention_heads=2, num_key_value_heads=1, **SMALL_DELTA_NET),
        modelopt("model_type/qwen3_5/ptq/w4a16_nvfp4-fp8_attn-kv_fp8_cast", respelled=True), 2),
    "qwen3_5-hf-fp8-block": lambda: (families.qwen3_5(linear_num_value_heads=6, linear_key_head_dim=128,
        linear_value_head_dim=128, intermediate_size=128), hf_fp8(PROJECTIONS, scale_dtype=torch.bfloat16,
        modules_to_not_convert=all), 3, "model.safetensors-{:05}-of-{:05}.safetensors"),
    "qwen3_5_moe-modelopt-nvfp4": lambda: (families.qwen3_5(moe=True, moe_intermediate_size=64,
        shared_expert_intermediate_size=64, num_attention_heads=2, num_key_value_heads=1, **SMALL_DELTA_NET),
        modelopt(NVFP4, ["*linear_attn*"], kv_cache=True), 4, SHARDS),
    "qwen3_5_moe-ct-nvfp4": lambda: (families.qwen3_5(moe=True, mtp=False, **SMALL_DELTA_NET),
        compressed_tensors("NVFP4", ["re:.*in_proj_[ab]$"]), 5),
    "gemma4_moe-modelopt-nvfp4": lambda: (families.gemma4_moe(), modelopt(NVFP4, ["*self_attn*", "*.mlp.*"]), 6),
    "gemma4_e-bf16": lambda: (families.gemma4_e(), bf16, 8),
    "nemotron_h-modelopt-nvfp4": lambda: (families.nemotron_h(),
        modelopt(NVFP4, ["*.[qkvo]_proj*"], kv_cache=True, in_config=False), 9),
    "mistral3-hf-fp8-static": lambda: (families.mistral3(), hf_fp8(PROJECTIONS, None, torch.bfloat16, dequantize=False,
        modules_to_not_convert=["model.vision_tower", "model.multi_modal_projector", "lm_head"]), 10),
    "deepseek_v3-hf-fp8-block": lambda: (families.deepseek_v3(), hf_fp8(PROJECTIONS, fmt="e4m3"), 11,
        "model-{:05}-of-{:06}.safetensors"),
    "deepseek_v3-modelopt-nvfp4": lambda: (families.deepseek_v3(mtp=False, q_lora_rank=256, kv_lora_rank=256,
        intermediate_size=256, moe_intermediate_size=64, n_routed_experts=8, n_group=4, topk_group=2,
        num_experts_per_tok=3, n_shared_experts=2), modelopt(NVFP4, in_config=False), 12),
    "glm4_moe-modelopt-nvfp4": lambda: (families.glm4_moe(), modelopt(NVFP4), 13),
    "minimax_m2-hf-fp8-block": lambda: (families.minimax_m2(), hf_fp8(PROJECTIONS, fmt="float8_e4m3fn",
        modules_to_not_convert=["gate", "e_score_correction_bias", "lm_head"]), 14),
    "qwen3_next-modelopt-nvfp4": lambda: (families.qwen3_next(moe_intermediate_size=64,
        shared_expert_intermediate_size=64, **SMALL_DELTA_NET), modelopt(NVFP4, ["*in_proj_ba*"]), 15),
    "llama_bias-modelopt-nvfp4": lambda: (
        families.llama(attention_bias=True, mlp_bias=True, rope_scaling=families.LLAMA3_ROPE), modelopt(NVFP4), 16),
    "llama-ct-w4a16-asym": lambda: (families.llama(), compressed_tensors("W4A16_ASYM"), 17),
    "llama-modelopt-mxfp8": lambda: (families.llama(tie_word_embeddings=True), modelopt("MXFP8_DEFAULT_CFG"), 18),
    "gpt_oss-mxfp4": lambda: (families.gpt_oss(), gpt_oss_mxfp4, 19),
    "llama4-modelopt-fp8": lambda: (families.llama4(), modelopt("FP8_DEFAULT_CFG"), 26),
    "mllama-bf16": lambda: (families.mllama(), bf16, 21),
    "phi4_multimodal-bf16": lambda: (families.phi4_multimodal(), phi4mm, 22),
    "qwen2-awq": lambda: (families.qwen2(tie_word_embeddings=True), auto_round("auto_awq"), 23),
    "llama-gptq": lambda: (families.llama(tie_word_embeddings=True), auto_round("auto_gptq", sym=True), 24),
    "llama-gptq-actorder": lambda: (families.llama(tie_word_embeddings=True),
        auto_round("auto_gptq", group_size=64, act_order=True), 25),
}
