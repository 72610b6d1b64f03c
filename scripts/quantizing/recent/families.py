"""Tiny models of recent architectures, with the config spellings of their published checkpoints."""

from scripts.quantizing.recent.vocabularies import GEMMA_VOCAB, VOCAB, Vocabulary, llama3_vocabulary, qwen_vocabulary
from scripts.quantizing.recent.weights import HIDDEN, Family, layer_like, qwen_mtp, trailing_mtp

# fmt: off

DECODER = dict(hidden_size=HIDDEN, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, head_dim=64, hidden_act="silu", vocab_size=VOCAB, tie_word_embeddings=False,
    attention_bias=False)
DELTA_NET = dict(full_attention_interval=2, linear_conv_kernel_dim=4, linear_num_key_heads=2, linear_num_value_heads=8,
                 linear_key_head_dim=64, linear_value_head_dim=64, max_position_embeddings=262144, rms_norm_eps=1e-6)
QWEN_MOE = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=256, shared_expert_intermediate_size=256)
QWEN_GAINS = {"embed_tokens": 1.6, r"self_attn\.o_proj": 3.5, r"experts?\.down_proj": 1.8}


def qwen3_5(moe=False, mtp=True, **shape):
    words, kind = qwen_vocabulary("qwen35"), "qwen3_5_moe" if moe else "qwen3_5"
    text = {**DECODER, **DELTA_NET, **(QWEN_MOE if moe else {}), "model_type": f"{kind}_text", "dtype": "bfloat16",
            "attn_output_gate": True, "mamba_ssm_dtype": "float32", "mtp_num_hidden_layers": 1,
            "mtp_use_dedicated_embeddings": False, "eos_token_id": words["<|endoftext|>"],
            "rope_parameters": {"mrope_interleaved": True, "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.25,
                                "rope_theta": 10000000, "rope_type": "default"}, **shape}
    if moe:
        del text["intermediate_size"]
    layers, interval = text["num_hidden_layers"], text["full_attention_interval"]
    text["layer_types"] = ["linear_attention" if (i + 1) % interval else "full_attention" for i in range(layers)]
    vision = dict(model_type=kind, deepstack_visual_indexes=[], depth=1, hidden_act="gelu_pytorch_tanh", hidden_size=16,
                  in_channels=3, intermediate_size=32, num_heads=2, num_position_embeddings=16, out_hidden_size=HIDDEN,
                  patch_size=4, spatial_merge_size=2, temporal_patch_size=2)
    config = dict(architectures=["Qwen3_5MoeForConditionalGeneration" if moe else "Qwen3_5ForConditionalGeneration"],
        model_type=kind, text_config=text, vision_config=vision, tie_word_embeddings=text["tie_word_embeddings"],
        image_token_id=words["<|image_pad|>"], video_token_id=words["<|video_pad|>"],
        vision_start_token_id=words["<|vision_start|>"], vision_end_token_id=words["<|vision_end|>"])
    extras = qwen_mtp(f"model.language_model.layers.{layers - 1}.") if mtp else None
    return Family(config, words, extras, r"^mtp\.", QWEN_GAINS, experts_fused=moe, float32=r"A_log|linear_attn\.norm")


def qwen3_next(mtp=False, **shape):
    words = qwen_vocabulary("qwen2")
    config = {"architectures": ["Qwen3NextForCausalLM"], "model_type": "qwen3_next", **DECODER, **DELTA_NET, **QWEN_MOE,
              "num_hidden_layers": 4, "full_attention_interval": 4, "decoder_sparse_step": 1, "mlp_only_layers": [],
              "norm_topk_prob": True, "partial_rotary_factor": 0.25, "rope_scaling": None, "rope_theta": 10000000,
              "torch_dtype": "bfloat16", **words.ids(), **shape}
    extras = qwen_mtp(f"model.layers.{config['num_hidden_layers'] - 1}.") if mtp else None
    return Family(config, words, extras, r"^mtp\.", QWEN_GAINS | {"embed_tokens": 2.5, r"self_attn\.o_proj": 5.0})


def gemma4(audio=False, **shape):
    specials = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<|turn>", "<turn|>", "<|image>", "<image|>", "<|image|>",
                "<|audio>", "<audio|>", "<|audio|>", "<|video|>"]
    words = Vocabulary("gemma", specials, "<bos>", "<eos>", first=True, adds_bos=True, tokenizer_class="GemmaTokenizer")
    text = dict(model_type="gemma4_text", dtype="bfloat16", hidden_size=HIDDEN, vocab_size=GEMMA_VOCAB,
        attention_bias=False, vocab_size_per_layer_input=GEMMA_VOCAB, bos_token_id=2, eos_token_id=1, pad_token_id=0,
        rms_norm_eps=1e-6, final_logit_softcapping=3.0, hidden_activation="gelu_pytorch_tanh",
        max_position_embeddings=131072, sliding_window=8, tie_word_embeddings=True,
        rope_parameters={"full_attention": {"partial_rotary_factor": 0.25, "rope_theta": 1e6,
        "rope_type": "proportional"}, "sliding_attention": {"rope_theta": 1e4, "rope_type": "default"}}) | shape
    text["num_hidden_layers"] = len(text["layer_types"])
    vision = dict(model_type="gemma4_vision", hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=2, head_dim=8, patch_size=4, position_embedding_size=16,
        pooling_kernel_size=3, standardize=not audio, use_clipped_linears=audio)
    sound = dict(model_type="gemma4_audio", hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
                 subsampling_conv_channels=[8, 4], output_proj_dims=16)
    config = dict(architectures=["Gemma4ForConditionalGeneration"], model_type="gemma4", dtype="bfloat16",
        text_config=text, vision_config=vision, audio_config=sound if audio else None, tie_word_embeddings=True,
        eos_token_id=[1, words["<turn|>"]], boi_token_id=words["<|image>"], eoi_token_id=words["<image|>"],
        image_token_id=words["<|image|>"], boa_token_id=words["<|audio>"], eoa_token_index=words["<audio|>"],
        audio_token_id=words["<|audio|>"], video_token_id=words["<|video|>"])
    gains = {"embed_tokens": 0.09, "[qk]_norm": 0.4, "post_feedforward_layernorm_2": 1.6,
        "post_feedforward_layernorm.weight": 1.6}
    return Family(config, words, gains=gains, experts_fused=True)


def gemma4_moe(**shape):
    return gemma4(**dict(layer_types=["sliding_attention", "full_attention"], num_attention_heads=4,
        num_key_value_heads=2, head_dim=32, num_global_key_value_heads=1, global_head_dim=64, attention_k_eq_v=True,
        intermediate_size=128, enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=192,
        hidden_size_per_layer_input=0, num_kv_shared_layers=0, use_bidirectional_attention="vision",
        use_double_wide_mlp=False) | shape)


def gemma4_e(**shape):
    family = gemma4(audio=True, **dict(layer_types=["sliding_attention", "full_attention"] * 2, num_attention_heads=2,
        num_key_value_heads=1, head_dim=32, num_global_key_value_heads=None, global_head_dim=64, attention_k_eq_v=False,
        intermediate_size=64, enable_moe_block=False, hidden_size_per_layer_input=32, num_kv_shared_layers=2,
        use_double_wide_mlp=True) | shape)
    family.gains = {r"embed_tokens\.": 0.14, "embed_tokens_per_layer": 0.3, "[qk]_norm": 0.35}
    text = family.config["text_config"]
    kinds = text["layer_types"]
    sharing = range(len(kinds) - text["num_kv_shared_layers"], len(kinds))

    def unused_keys_and_values(tensors, dice):
        layer = "model.language_model.layers.{}.self_attn.{}".format
        return {name: tensor for i in sharing for part in ("k_", "v_")
            for name, tensor in layer_like(tensors, layer(kinds.index(kinds[i]), part), layer(i, part), dice).items()}

    family.extras = unused_keys_and_values
    family.ignored = rf"language_model\.layers\.({'|'.join(map(str, sharing))})\.self_attn\.[kv]_"
    return family


def nemotron_h(**shape):
    words = Vocabulary("tekken", ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"], "<s>", "<|im_end|>",
        first=True)
    config = dict(architectures=["NemotronHForCausalLM"], model_type="nemotron_h", torch_dtype="bfloat16",
        hidden_size=HIDDEN, vocab_size=VOCAB, bos_token_id=1, eos_token_id=2, pad_token_id=0,
        hybrid_override_pattern="MEM*E", num_attention_heads=4, num_key_value_heads=2, head_dim=64,
        attention_bias=False, mamba_num_heads=8, mamba_head_dim=32, n_groups=2, ssm_state_size=32, conv_kernel=4,
        expand=2, chunk_size=16, use_conv_bias=True, mamba_hidden_act="silu", mamba_proj_bias=False, use_bias=False,
        mlp_bias=False, mlp_hidden_act="relu2", intermediate_size=192, moe_intermediate_size=192,
        moe_shared_expert_intermediate_size=256, n_routed_experts=4, n_shared_experts=1, num_experts_per_tok=2,
        n_group=1, topk_group=1, norm_topk_prob=True, routed_scaling_factor=2.5, layer_norm_epsilon=1e-5, norm_eps=1e-5,
        max_position_embeddings=262144, partial_rotary_factor=1.0, rope_theta=10000, sliding_window=None,
        tie_word_embeddings=False, time_step_floor=0.0001, time_step_max=0.1, time_step_min=0.001) | shape
    config["num_hidden_layers"] = len(config["hybrid_override_pattern"])
    return Family(config, words, gains={"embeddings": 1.8, "down_proj": 0.4, "o_proj": 2.5})


def mistral3():
    words = Vocabulary("tekken", ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[IMG]", "<pad>"], "<s>", "</s>",
        first=True, adds_bos=True)
    yarn = dict(rope_type="yarn", type="yarn", rope_theta=1e6, factor=16.0, original_max_position_embeddings=16,
        beta_fast=32.0, beta_slow=1.0, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)
    text = {**DECODER, "model_type": "ministral3", "max_position_embeddings": 256, "rms_norm_eps": 1e-5,
        "rope_parameters": yarn, "sliding_window": None, "tie_word_embeddings": True}
    vision = dict(model_type="pixtral", hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2, head_dim=8, image_size=16, patch_size=4, num_channels=3, hidden_act="silu")
    config = dict(architectures=["Mistral3ForConditionalGeneration"], model_type="mistral3", dtype="bfloat16",
        text_config=text, vision_config=vision, image_token_index=words["[IMG]"], multimodal_projector_bias=False,
        projector_hidden_act="gelu", spatial_merge_size=2, vision_feature_layer=-1)
    return Family(config, words)


def deepseek_v3(mtp=True, **shape):
    bos, eos = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
    words = Vocabulary("deepseek", [bos, eos, "<｜▁pad▁｜>", "<｜User｜>", "<｜Assistant｜>"], bos, eos, first=True,
        adds_bos=True)
    config = {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3", "torch_dtype": "bfloat16",
        **DECODER, **words.ids(), **dict(num_attention_heads=2, num_key_value_heads=2, q_lora_rank=128,
        kv_lora_rank=128, qk_nope_head_dim=64, qk_rope_head_dim=32, v_head_dim=128, intermediate_size=128,
        first_k_dense_replace=1, moe_layer_freq=1, moe_intermediate_size=128, n_routed_experts=4, n_shared_experts=1,
        num_experts_per_tok=2, n_group=1, topk_group=1, norm_topk_prob=True, routed_scaling_factor=2.5,
        scoring_func="sigmoid", topk_method="noaux_tc", num_nextn_predict_layers=int(mtp),
        max_position_embeddings=10240, rms_norm_eps=1e-6, rope_theta=10000), "rope_scaling": dict(type="yarn",
        factor=40, original_max_position_embeddings=256, beta_fast=32, beta_slow=1, mscale=1.0, mscale_all_dim=1.0),
        **shape}
    del config["head_dim"]
    layers = config["num_hidden_layers"]
    return Family(config, words, trailing_mtp(layers, embeddings=True) if mtp else None, rf"^model\.layers\.{layers}\.",
        {"q_b_proj": 0.6})


def glm4_moe(mtp=True, **shape):
    specials = ["<|endoftext|>", "[MASK]", "[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>",
        "<|observation|>"]
    words = Vocabulary("llama3", specials, None, "<|endoftext|>")
    config = {"architectures": ["Glm4MoeForCausalLM"], "model_type": "glm4_moe", "torch_dtype": "bfloat16", **DECODER,
        "eos_token_id": [words[t] for t in ("<|endoftext|>", "<|user|>", "<|observation|>")],
        "pad_token_id": words["<|endoftext|>"], **dict(attention_bias=True, use_qk_norm=True, partial_rotary_factor=0.5,
        rope_theta=1000000, rope_scaling=None, first_k_dense_replace=1, moe_intermediate_size=64, n_routed_experts=4,
        n_shared_experts=1, n_group=1, topk_group=1, num_experts_per_tok=2, norm_topk_prob=True,
        routed_scaling_factor=2.5, num_nextn_predict_layers=int(mtp), max_position_embeddings=131072,
        rms_norm_eps=1e-5), **shape}
    layers = config["num_hidden_layers"]
    return Family(config, words, trailing_mtp(layers, embeddings=False) if mtp else None,
        rf"^model\.layers\.{layers}\.")


def minimax_m2(**shape):
    words = Vocabulary("o200k", ["]!p~[", "]~!b[", "]~b]", "[e~["], "]~!b[", "[e~[", tokenizer_class="GPT2Tokenizer")
    config = {"architectures": ["MiniMaxM2ForCausalLM"], "model_type": "minimax_m2", **DECODER, **words.ids(),
        **dict(intermediate_size=128, num_local_experts=4, num_experts_per_tok=2, rotary_dim=32, rope_theta=5000000,
        use_qk_norm=True, qk_norm_type="per_layer", use_routing_bias=True, scoring_func="sigmoid", use_mtp=True,
        mtp_transformer_layers=1, num_mtp_modules=3, shared_intermediate_size=0, max_position_embeddings=196608,
        rms_norm_eps=1e-6), **shape}
    return Family(config, words, gains={"down_proj": 2.0}, float32=r"e_score_correction_bias|moe\.gate\.")


LLAMA3_ROPE = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
    original_max_position_embeddings=32)


def llama(**shape):
    words = llama3_vocabulary()
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", **DECODER,
        **words.ids(), "mlp_bias": False, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 500000.0,
        **shape}
    return Family(config, words)


def qwen2(**shape):
    words = qwen_vocabulary("qwen2")
    config = {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2", "torch_dtype": "bfloat16", **DECODER,
        **words.ids(), "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "use_sliding_window": False, **shape}
    del config["head_dim"], config["attention_bias"]
    return Family(config, words)


def gpt_oss(**shape):
    specials = ["<|startoftext|>", "<|endoftext|>", "<|return|>", "<|constrain|>", "<|channel|>", "<|start|>",
        "<|end|>", "<|message|>", "<|call|>"]
    words = Vocabulary("o200k", specials, "<|startoftext|>", "<|return|>")
    config = {"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss", **DECODER,
        **dict(attention_bias=True, intermediate_size=160, num_local_experts=4, num_experts_per_tok=2,
        experts_per_token=2, layer_types=["sliding_attention", "full_attention"], sliding_window=8, swiglu_limit=7.0,
        rms_norm_eps=1e-5, eos_token_id=words["<|return|>"], pad_token_id=words["<|endoftext|>"],
        initial_context_length=4096, max_position_embeddings=131072, rope_theta=150000),
        "rope_scaling": dict(rope_type="yarn", factor=32.0, original_max_position_embeddings=4096, beta_fast=32.0,
        beta_slow=1.0, truncate=False), **shape}
    return Family(config, words, gains={"q_proj": 0.6, "o_proj": 1.5}, experts_transposed=True, experts_fused=True)


def llama4(**shape):
    specials = ["<|begin_of_text|>", "<|end_of_text|>", "<|eot|>", "<|image_start|>", "<|image_end|>", "<|patch|>"]
    words = Vocabulary("o200k", specials, "<|begin_of_text|>", "<|eot|>", adds_bos=True)
    text = {"model_type": "llama4_text", "torch_dtype": "bfloat16", **DECODER, **words.ids(),
        **dict(num_hidden_layers=4, head_dim=32, intermediate_size=64, intermediate_size_mlp=128,
        interleave_moe_layer_step=2, num_local_experts=4, num_experts_per_tok=1, use_qk_norm=True,
        attention_chunk_size=8192, no_rope_layers=[], max_position_embeddings=262144, rms_norm_eps=1e-5,
        rope_theta=500000.0), "rope_scaling": LLAMA3_ROPE | {"factor": 16.0, "high_freq_factor": 1.0}, **shape}
    vision = dict(model_type="llama4_vision_model", hidden_size=16, intermediate_size=64, num_hidden_layers=1,
        num_attention_heads=2, image_size=16, patch_size=4, vision_output_dim=16, projector_input_dim=16,
        projector_output_dim=16, rope_theta=10000)
    config = dict(architectures=["Llama4ForConditionalGeneration"], model_type="llama4", torch_dtype="bfloat16",
        text_config=text, vision_config=vision, boi_token_index=words["<|image_start|>"],
        eoi_token_index=words["<|image_end|>"], image_token_index=words["<|patch|>"])
    return Family(config, words, gains={r"\.experts\.down_proj": 2.5, "o_proj": 1.5}, experts_transposed=True,
        experts_fused=True)


def mllama():
    words = llama3_vocabulary(beyond=["<|image|>"])
    text = {"model_type": "mllama_text_model", "torch_dtype": "bfloat16", **DECODER, **words.ids(),
        "num_hidden_layers": 3, "cross_attention_layers": [1], "intermediate_size": 64, "num_key_value_heads": 1,
        "max_position_embeddings": 131072, "pad_token_id": words["<|end_of_text|>"], "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0, "rope_scaling": LLAMA3_ROPE}
    del text["head_dim"], text["attention_bias"]
    vision = dict(model_type="mllama_vision_model", hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_global_layers=1, attention_heads=2, image_size=8, patch_size=4, intermediate_layers_indices=[0],
        vision_output_dim=32)
    config = dict(architectures=["MllamaForConditionalGeneration"], model_type="mllama", torch_dtype="bfloat16",
        text_config=text, vision_config=vision, image_token_index=words["<|image|>"])
    return Family(config, words, gains={"down_proj": 1.5})


def phi4_multimodal():
    specials = ["<|endoftext|>", "<|endoftext10|>", "<|endoftext11|>", "<|assistant|>", "<|end|>", "<|user|>",
        "<|system|>"]
    words = Vocabulary("o200k", specials, "<|endoftext|>", "<|endoftext|>", tokenizer_class="GPT2Tokenizer")
    rope = dict(type="longrope", short_factor=[round(1 + i / 2, 2) for i in range(24)],
        long_factor=[round(1.2**i, 3) for i in range(24)])
    vision = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=16,
        patch_size=4, crop_size=16, image_token_id=words["<|endoftext10|>"])
    audio = dict(hidden_size=16, intermediate_size=32, num_blocks=1, num_attention_heads=2, ext_pw_out_channel=16,
        input_size=16, depthwise_separable_out_channel=16, nemo_conv_channels=16, bias_max_distance=8,
        audio_token_id=words["<|endoftext11|>"])
    config = {"architectures": ["Phi4MultimodalForCausalLM"], "model_type": "phi4_multimodal",
        "torch_dtype": "bfloat16", **DECODER, **words.ids(), "pad_token_id": words["<|endoftext|>"],
        "intermediate_size": 64, "tie_word_embeddings": True, "max_position_embeddings": 131072,
        "original_max_position_embeddings": 4096, "partial_rotary_factor": 0.75, "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0, "rope_scaling": rope, "sliding_window": 262144, "num_key_value_heads": 1,
        "vision_config": vision, "audio_config": audio}
    del config["head_dim"]
    return Family(config, words, ignored=r"\.lora_[AB]\.")
