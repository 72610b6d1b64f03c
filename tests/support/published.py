"""Published models whose configs are not in the corpus: the values that matter, by the model's name."""

FLASH = {
    **{"vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47},
    **{"num_attention_heads": 20, "num_key_value_heads": 20, "q_lora_rank": 768, "kv_lora_rank": 512},
    **{"qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256, "partial_rotary_factor": 1.0},
    **{"n_routed_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536, "n_shared_experts": 1},
    **{"first_k_dense_replace": 1, "routed_scaling_factor": 1.8, "norm_topk_prob": True, "topk_method": "noaux_tc"},
    **{"max_position_embeddings": 202752, "rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_nextn_predict_layers": 1},
}
SMALL_4 = {
    **{"vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36},
    **{"num_attention_heads": 32, "num_key_value_heads": 32, "q_lora_rank": 1024, "kv_lora_rank": 256},
    **{"qk_nope_head_dim": 64, "qk_rope_head_dim": 64, "v_head_dim": 128, "head_dim": 128, "rope_interleave": True},
    **{"n_routed_experts": 128, "num_experts_per_tok": 4, "moe_intermediate_size": 2048, "n_shared_experts": 1},
    **{"first_k_dense_replace": 0, "routed_scaling_factor": 1.0, "norm_topk_prob": True, "n_group": 1, "topk_group": 1},
    **{"max_position_embeddings": 1048576, "rms_norm_eps": 1e-6, "model_type": "mistral4"},
    "rope_parameters": {
        **{"rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "original_max_position_embeddings": 8192},
        **{"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1},
    },
}
WRITTEN_OUT = {
    "GLM-4.7-Flash-30B": {"architectures": ["Glm4MoeLiteForCausalLM"], "model_type": "glm4_moe_lite", **FLASH},
    "Mistral-Small-4-119B": {
        "architectures": ["Mistral3ForConditionalGeneration"],
        "model_type": "mistral3",
        "tie_word_embeddings": False,
        "text_config": SMALL_4,
    },
}
