"""Tiny models of the long-established families."""

import torch

from scripts.quantizing.classic.weights import BEFORE_NORM, VISIBLE_EPS, Family
from tests.zoo.tokenizer_builders import gemma3, gemma4, granite, llama3, mistral, olmo2, phi3, qwen2
from tests.zoo.tokenizer_files import VOCAB_SIZE

# fmt: off

def rope(theta, rope_type="default", **more):
    return dict(rope_type=rope_type, rope_theta=theta, **more)


def scale_layer_outputs(model):
    for layer in model.model.layers:
        layer.layer_scalar.copy_(0.5 + 0.3 * torch.rand(1))


def sharpen_attention(model):
    for layer in model.model.layers:
        layer.self_attn.q_norm.weight.mul_(3).add_(2)
        layer.self_attn.k_norm.weight.mul_(3).add_(2)


QK_NORM = dict(q_proj=0.5 * BEFORE_NORM, k_proj=0.4 * BEFORE_NORM, q_norm=2.7, k_norm=2.7)
EVEN_ROUTING = {"mlp.gate": 0.5, "experts.down_proj": 2.2}
POST_NORM = dict(o_proj=2.5 * BEFORE_NORM, down_proj=2 * BEFORE_NORM)
TIED = dict(embed_tokens=0.2)  # or the input token's own logit outweighs all others
QWEN3 = dict(rms_norm_eps=VISIBLE_EPS, rope_parameters=rope(2000.0))

FAMILIES = {
    "llama": Family("LlamaForCausalLM", llama3,
        dict(rms_norm_eps=1e-5, rope_parameters=rope(500.0, "llama3", factor=8.0, low_freq_factor=1.0,
            high_freq_factor=4.0, original_max_position_embeddings=64))),
    "mixtral": Family("MixtralForCausalLM", mistral,
        dict(intermediate_size=256, num_local_experts=4, num_experts_per_tok=2, head_dim=64,
            rope_parameters=rope(1000.0)),
        EVEN_ROUTING),
    "qwen2": Family("Qwen2ForCausalLM", qwen2, dict(intermediate_size=448, rope_parameters=rope(1000.0))),
    "qwen3": Family("Qwen3ForCausalLM", qwen2,
        QWEN3 | dict(head_dim=128, intermediate_size=256, tie_word_embeddings=True), QK_NORM | TIED),
    "qwen3_ragged": Family("Qwen3ForCausalLM", qwen2,
        QWEN3 | dict(hidden_size=320, intermediate_size=192, num_attention_heads=6, num_key_value_heads=3, head_dim=64,
            tie_word_embeddings=True),
        QK_NORM | TIED),
    "qwen3_moe": Family("Qwen3MoeForCausalLM", qwen2,
        QWEN3 | dict(head_dim=64, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=256, norm_topk_prob=True),
        QK_NORM | EVEN_ROUTING),
    "phi3": Family("Phi3ForCausalLM", phi3,
        dict(max_position_embeddings=131072, original_max_position_embeddings=4096, sliding_window=262144,
            rope_parameters=rope(1000.0, "longrope", short_factor=[1 + i / 16 for i in range(32)],
            long_factor=[1.0 + i for i in range(32)], original_max_position_embeddings=4096)),
        dict(qkv_proj=0.85, o_proj=1.3)),
    "granite": Family("GraniteForCausalLM", granite,
        dict(tie_word_embeddings=True, embedding_multiplier=12.0, residual_multiplier=0.22, attention_multiplier=1 / 64,
            logits_scaling=8.0, rms_norm_eps=1e-5, rope_parameters=rope(1000.0)),
        dict(embed_tokens=0.02, q_proj=4.0, k_proj=2.4, o_proj=4.0, down_proj=2.5)),
    "olmo2": Family("Olmo2ForCausalLM", olmo2,
        dict(rms_norm_eps=VISIBLE_EPS, rope_parameters=rope(1000.0)),
        QK_NORM | POST_NORM | dict(embed_tokens=0.8, gate_proj=1.0, up_proj=0.5)),
    "gemma3": Family("Gemma3ForCausalLM", gemma3,
        dict(num_hidden_layers=6, hidden_size=192, intermediate_size=256, head_dim=64, query_pre_attn_scalar=64,
            sliding_window=8, tie_word_embeddings=True, rms_norm_eps=VISIBLE_EPS,
            rope_parameters=dict(sliding_attention=rope(10000.0), full_attention=rope(500.0, "linear", factor=8.0))),
        dict(embed_tokens=0.07, q_proj=0.5 * BEFORE_NORM, k_proj=0.4 * BEFORE_NORM, o_proj=2 * BEFORE_NORM,
            down_proj=BEFORE_NORM),
        sharpen_attention),
    "gemma4": Family("Gemma4ForCausalLM", gemma4,
        dict(layer_types=["sliding_attention", "full_attention"], sliding_window=8, head_dim=64, global_head_dim=128,
            attention_k_eq_v=True, num_global_key_value_heads=1, hidden_size_per_layer_input=0,
            vocab_size_per_layer_input=VOCAB_SIZE, final_logit_softcapping=2.0, tie_word_embeddings=True,
            rms_norm_eps=VISIBLE_EPS, rope_parameters=dict(sliding_attention=rope(1000.0),
            full_attention=rope(5000.0, "proportional", partial_rotary_factor=0.25))),
        QK_NORM | POST_NORM | dict(embed_tokens=0.05, v_proj=0.5 * BEFORE_NORM, o_proj=4 * BEFORE_NORM, k_norm=0.4),
        scale_layer_outputs),
}

# Config changes for single fixtures: the wider encodings get narrower layers, to keep the files small.
OVERRIDES = {
    "llama-bf16": dict(intermediate_size=256, num_key_value_heads=1),
    "llama-modelopt-fp8": dict(intermediate_size=256),
    "llama-modelopt-fp8-pcpt": dict(intermediate_size=192),
    "llama-modelopt-fp8-block": dict(intermediate_size=384),
    "llama-ct-fp8-dynamic": dict(intermediate_size=256),
    "qwen3_moe-modelopt-fp8": dict(moe_intermediate_size=128),
    "qwen3_moe-ct-fp8-block": dict(moe_intermediate_size=128),
    "qwen3_moe-hf-fp8-block": dict(moe_intermediate_size=128),
    "qwen3_moe-hf-fp8-block-fusedscales": dict(moe_intermediate_size=128),
}
