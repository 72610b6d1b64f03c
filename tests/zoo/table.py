"""The model types: how each tiny model differs from the common shape, its tier, and where it was shown right."""

from dataclasses import replace

from tests.zoo import layouts
from tests.zoo.model import BOTH, LATEST, NOWHERE, Model

# fmt: off

# A config class takes those keys that it has. Head sizes stay as published, which is each class's default.
SHAPE = dict(vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, max_position_embeddings=4096, n_embd=256, n_layer=2, n_head=4, d_model=256, n_layers=2,
    n_heads=4, moe_intermediate_size=128, shared_expert_intermediate_size=192, num_experts=8, num_local_experts=8,
    n_routed_experts=8, moe_num_experts=8, num_experts_per_tok=2, moe_k=2, kv_lora_rank=256, q_lora_rank=192,
    index_n_heads=8, linear_num_key_heads=2, linear_num_value_heads=4, linear_key_head_dim=64, linear_value_head_dim=64,
    mamba_chunk_size=16)
TOWER = dict(hidden_size=64, embed_dim=64, d_model=64, intermediate_size=64, encoder_ffn_dim=64,
    moe_intermediate_size=64, depth=1, num_hidden_layers=1, encoder_layers=1, num_heads=2, num_attention_heads=2,
    num_key_value_heads=2, encoder_attention_heads=2, head_dim=32, out_hidden_size=256, text_hidden_size=256,
    output_dim=256, projection_intermediate_size=64, image_size=56, num_position_embeddings=16,
    position_embedding_size=16, pos_emb_height=4, pos_emb_width=4, deepstack_visual_indexes=[0],
    fullatt_block_indexes=[0], projection_hidden_dim=64, downsample_hidden_size=16, mm_embed_dim=64, mm_posemb_size=16,
    output_proj_dims=64)

# Attention is made sharp and loud, or a wrong rope or window would barely reach the logits. A row's gains come first.
GAINS = {r"\.(q_proj|q_b_proj|q_norm|q_layernorm)\.weight": 1.8,
    r"(self_attn|\.attn|attention)\.(o_proj|out_proj|dense|c_proj)\.weight": 2.0}

S, F = "sliding_attention", "full_attention"
GATED_ATTENTION = {r"self_attn\.o_proj": 5.0}  # one layer in four, and its gate halves it
SCALED_EMBEDDING = {"embed_tokens": 0.125}  # for the families that multiply it


def layers(count, **more):
    return dict(num_hidden_layers=count, **more)


def rope(theta, kind="default", **more):
    return dict(rope_parameters=dict(rope_type=kind, rope_theta=theta, **more))


def yarn(factor, **more):
    scaling = dict(type="yarn", factor=factor, original_max_position_embeddings=4096, beta_fast=32, beta_slow=1, **more)
    return dict(rope_scaling=scaling, max_position_embeddings=int(4096 * factor))


def mrope(theta, sections, **more):
    return dict(rope_theta=theta, rope_scaling=dict(rope_type="default", mrope_section=sections, **more))


TIED, UNTIED, MHA = dict(tie_word_embeddings=True), dict(tie_word_embeddings=False), dict(num_key_value_heads=4)
NO_MTP = dict(num_nextn_predict_layers=0)
GROUPS = dict(n_group=4, topk_group=2)
SIGMOID = dict(scoring_func="sigmoid", topk_method="noaux_tc")
DEEPSEEK = MHA | NO_MTP | SIGMOID | dict(first_k_dense_replace=1, moe_layer_freq=1)
DEEPSEEK3 = DEEPSEEK | GROUPS | yarn(40.0, mscale=1.0, mscale_all_dim=1.0) | dict(rope_theta=10000.0)
GLM5 = DEEPSEEK | rope(1e6) | dict(rope_interleave=True, indexer_rope_interleave=True)
GLM4_MOE = NO_MTP | dict(head_dim=128, attention_bias=True, partial_rotary_factor=0.5, routed_scaling_factor=2.5)
DEEPSEEK4 = NO_MTP | yarn(16.0) | layers(3, num_key_value_heads=1, compress_ratios=[0, 4, 128], num_hash_layers=2,
    qk_rope_head_dim=64, o_groups=2, o_lora_rank=128, sliding_window=16, rope_theta=10000.0, topk_method="noaux_tc")
QWEN35 = layers(4, full_attention_interval=4) | rope(1e7, mrope_section=[11, 11, 10], mrope_interleaved=True,
    partial_rotary_factor=0.25)
QWEN3_VL = mrope(5e6, [24, 20, 20], mrope_interleaved=True) | dict(head_dim=128)
GEMMA3 = layers(6, head_dim=64, query_pre_attn_scalar=64, sliding_window=8, rope_theta=1e6, rope_local_base_freq=1e4)
GEMMA4 = dict(layer_types=[S, F], head_dim=64, global_head_dim=128, sliding_window=8, final_logit_softcapping=3.0,
              attention_k_eq_v=True, num_global_key_value_heads=1)
GEMMA4_DENSE = GEMMA4 | dict(hidden_size_per_layer_input=0, vocab_size_per_layer_input=512, num_experts=None,
    moe_intermediate_size=None)
GEMMA_GAINS = SCALED_EMBEDDING | {r"q_norm": 0.3}  # they do not scale attention scores
GRANITE = TIED | dict(embedding_multiplier=12.0, attention_multiplier=0.09, residual_multiplier=0.6, logits_scaling=4.0)
MAMBA2 = dict(mamba_n_heads=8, mamba_d_head=64, mamba_d_state=128)
NEMOTRON_H = dict(mamba_num_heads=8, mamba_head_dim=64, n_groups=2, chunk_size=16,
    moe_shared_expert_intermediate_size=192)
MINISTRAL3 = rope(1e6, "yarn", factor=16.0, original_max_position_embeddings=16384, beta_fast=32.0, beta_slow=1.0,
    mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.1) | dict(max_position_embeddings=262144)
HUNYUAN = dict(head_dim=128, rope_theta=10000.0, use_qk_norm=True, max_position_embeddings=32768,
               rope_scaling=dict(type="dynamic", alpha=1000.0, factor=1.0))
EXAONE_32B = layers(4, head_dim=128, sliding_window=8, layer_types=[S, S, S, F], sliding_window_pattern="LLLG")
LFM2 = layers(3, layer_types=["conv", F, "conv"])
LFM2_DENSE = LFM2 | dict(block_ff_dim=768, intermediate_size=768, block_dim=256)
MINIMAX3 = layers(2, intermediate_size=128, dense_intermediate_size=512, shared_intermediate_size=128,
    n_shared_experts=1, moe_layer_freq=[0, 1], rope_theta=5e6, partial_rotary_factor=0.5, scoring_func="sigmoid")


def minimax_sparse(block, blocks):
    return dict(sparse_attention_config=dict(
        use_sparse_attention=True, sparse_attention_freq=[0, 1], sparse_num_index_heads=2, sparse_index_dim=128,
        sparse_block_size=block, sparse_topk_blocks=blocks, sparse_local_block=1, sparse_init_block=0))


# A name is a model_type, and after a dot a variant of it. Only in `.sparse` variants does the indexer drop keys.
MODELS = {
    # ---- Llama, Mistral
    "llama": Model("LlamaForCausalLM", 1, BOTH,
        dict(rope_theta=5e5, max_position_embeddings=131072, rope_scaling=dict(rope_type="llama3", factor=8.0,
            low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=8192)),
        "llama3"),
    "llama4": Model("Llama4ForConditionalGeneration", 1, BOTH,
        layers(4, intermediate_size=128, intermediate_size_mlp=512, num_experts_per_tok=1, num_local_experts=16),
        towers=dict(vision_config=dict(vision_output_dim=64, projector_input_dim=64, projector_output_dim=64,
            intermediate_size=256))),
    "mistral": Model("MistralForCausalLM", 1, BOTH, dict(sliding_window=None, head_dim=128, rope_theta=1e6), "mistral"),
    "mixtral": Model("MixtralForCausalLM", 2, BOTH, dict(intermediate_size=128), "mistral"),
    "ministral3": Model("Ministral3ForCausalLM", 1, BOTH, MINISTRAL3),
    "mistral3": Model("Mistral3ForConditionalGeneration", 1, BOTH, MINISTRAL3 | TIED | dict(model_type="ministral3")),
    "mistral4": Model("Mistral3ForConditionalGeneration", 1, BOTH,
        MHA | UNTIED | dict(model_type="mistral4", max_position_embeddings=1048576)),
    "mistral_large4": Model("MistralLarge4ForConditionalGeneration", 2, LATEST,
        MHA | layers(4, max_position_embeddings=1048576, final_logit_softcapping=3.0)),
    "llava": Model("LlavaForConditionalGeneration", 3, BOTH,
        dict(model_type="llama"), "mistral", outer=dict(image_token_index=500)),
    "idefics3": Model("Idefics3ForConditionalGeneration", 2, BOTH,
        dict(model_type="llama", architectures=["VLlama3ForCausalLM"])),
    "voxtral": Model("VoxtralForConditionalGeneration", 2, BOTH, dict(model_type="llama", head_dim=128)),
    "smollm3": Model("SmolLM3ForCausalLM", 2, BOTH, layers(4)),
    "arcee": Model("ArceeForCausalLM", 3, BOTH),
    "apertus": Model("ApertusForCausalLM", 2, BOTH, dict(max_position_embeddings=65536)),
    "seed_oss": Model("SeedOssForCausalLM", 2, BOTH, rope(1e7)),
    # ---- Qwen
    "qwen2": Model("Qwen2ForCausalLM", 1, BOTH, dict(rope_theta=1e6), "qwen2"),
    "qwen2_moe": Model("Qwen2MoeForCausalLM", 3, BOTH, dict(rope_theta=1e6), "qwen2"),
    "qwen2_vl": Model("Qwen2VLForConditionalGeneration", 2, BOTH, mrope(1e6, [8, 12, 12]), "qwen2", flat=True),
    "qwen2_5_vl": Model("Qwen2_5_VLForConditionalGeneration", 1, BOTH, mrope(1e6, [8, 12, 12]), "qwen2", flat=True),
    "qwen2_audio": Model("Qwen2AudioForConditionalGeneration", 3, BOTH, dict(model_type="qwen2"), "qwen2"),
    "qwen3": Model("Qwen3ForCausalLM", 1, BOTH, TIED | dict(rope_theta=1e6), "qwen2"),
    "qwen3_moe": Model("Qwen3MoeForCausalLM", 1, BOTH, dict(head_dim=128, norm_topk_prob=True, num_experts=8), "qwen2"),
    "qwen3_vl": Model("Qwen3VLForConditionalGeneration", 1, BOTH, QWEN3_VL, "qwen2"),
    "qwen3_vl_moe": Model("Qwen3VLMoeForConditionalGeneration", 1, BOTH,
        QWEN3_VL | UNTIED | dict(num_experts=8, norm_topk_prob=True, moe_intermediate_size=192), "qwen2",
        stored=layouts.experts_transposed),
    "qwen3_asr": Model("Qwen3ASRForConditionalGeneration", 2, BOTH,
        TIED | QWEN3_VL | dict(model_type="qwen3"), "qwen2"),
    "qwen3_next": Model("Qwen3NextForCausalLM", 1, BOTH,
        layers(4, full_attention_interval=4, partial_rotary_factor=0.25), "qwen2", GATED_ATTENTION),
    "qwen3_5": Model("Qwen3_5ForConditionalGeneration", 1, BOTH, QWEN35, "qwen2", GATED_ATTENTION),
    "qwen3_5_moe": Model("Qwen3_5MoeForConditionalGeneration", 1, BOTH, QWEN35, "qwen2", GATED_ATTENTION),
    "qwen4_exp": Model("Qwen4ExpForConditionalGeneration", 1, LATEST,
        QWEN35 | dict(hc_lowrank=64, ple_layer_ids=[2], ngram_vocab_size_base=500, split_ngram_parts=4,
            heads_per_ngram=2, indexer_n_heads=4, indexer_kv_heads=1, indexer_head_dim=128, indexer_budget=2048,
            indexer_compress_ratio=4, output_gate_type="sigmoid"),
        "qwen2", GATED_ATTENTION),
    "minicpmv4_6": Model("MiniCPMV4_6ForConditionalGeneration", 2, LATEST,
        QWEN35 | dict(model_type="qwen3_5_text"), "qwen2", GATED_ATTENTION),
    # ---- Gemma
    "gemma": Model("GemmaForCausalLM", 3, BOTH, dict(num_key_value_heads=1), "gemma3", SCALED_EMBEDDING),
    "gemma2": Model("Gemma2ForCausalLM", 2, BOTH,
        dict(sliding_window=8, final_logit_softcapping=3.0, attn_logit_softcapping=2.0), "gemma3", SCALED_EMBEDDING),
    "gemma3_text": Model("Gemma3ForCausalLM", 1, BOTH, GEMMA3, "gemma3", SCALED_EMBEDDING),
    "gemma3": Model("Gemma3ForConditionalGeneration", 1, BOTH,
        GEMMA3 | dict(rope_scaling=dict(rope_type="linear", factor=8.0)), "gemma3", SCALED_EMBEDDING),
    # llama.cpp fixes the 20 layers that own a KV cache, and the 10 with sparse activations.
    "gemma3n_text": Model("Gemma3nForCausalLM", 2, BOTH,
        layers(25, hidden_size=128, intermediate_size=128, num_attention_heads=2, num_key_value_heads=1, head_dim=64,
            num_kv_shared_layers=5, sliding_window=8, vocab_size_per_layer_input=512,
            activation_sparsity_pattern=[0.95] * 10 + [0.0] * 15),
        "gemma3", GEMMA_GAINS | {"_coefs": 0.2, r"post_\w+norm": 0.4}, stored=layouts.with_unused_kv, f32_nmse=3e-4),
    "gemma4": Model("Gemma4ForConditionalGeneration", 1, BOTH,
        GEMMA4_DENSE, "gemma4", GEMMA_GAINS, towers=dict(vision_config={})),
    "gemma4.moe": Model("Gemma4ForConditionalGeneration", 1, BOTH,
        GEMMA4_DENSE | dict(enable_moe_block=True, num_experts=8, top_k_experts=2, moe_intermediate_size=128), "gemma4",
        GEMMA_GAINS | {"router.proj": 16}),
    "gemma4.e": Model("Gemma4ForConditionalGeneration", 1, BOTH,
        GEMMA4_DENSE | layers(4, layer_types=[S, F, S, F], attention_k_eq_v=False, num_global_key_value_heads=None,
            hidden_size_per_layer_input=64, num_kv_shared_layers=2, use_double_wide_mlp=True),
        "gemma4", GEMMA_GAINS),
    "gemma4_unified": Model("Gemma4UnifiedForConditionalGeneration", 1, BOTH, GEMMA4, "gemma4", GEMMA_GAINS),
    # ---- DeepSeek, Kimi
    "deepseek_v2": Model("DeepseekV2ForCausalLM", 2, NOWHERE,
        MHA | GROUPS | yarn(40.0, mscale=0.707, mscale_all_dim=0.707) | dict(first_k_dense_replace=1,
            rope_theta=10000.0, scoring_func="softmax", topk_method="group_limited_greedy",
            routed_scaling_factor=16.0)),
    "deepseek_v2.lite": Model("DeepseekV2ForCausalLM", 2, BOTH,
        MHA | yarn(40.0, mscale=0.707, mscale_all_dim=0.707) | layers(27, hidden_size=64, intermediate_size=128,
            moe_intermediate_size=64, kv_lora_rank=64, q_lora_rank=None, num_attention_heads=2, num_key_value_heads=2,
            n_routed_experts=2, first_k_dense_replace=1, rope_theta=10000.0, scoring_func="softmax", n_group=1,
            topk_group=1)),
    "deepseek_v2.greedy": Model("DeepseekV2ForCausalLM", 2, BOTH,
        MHA | yarn(40.0, mscale=0.707, mscale_all_dim=0.707) | dict(first_k_dense_replace=1, rope_theta=10000.0,
            scoring_func="softmax", n_group=1, topk_group=1, routed_scaling_factor=4.0)),
    "deepseek_v3": Model("DeepseekV3ForCausalLM", 1, BOTH, DEEPSEEK3),
    "deepseek_v32": Model("DeepseekV32ForCausalLM", 1, LATEST, DEEPSEEK3, "deepseek"),
    "deepseek_v32.sparse": Model("DeepseekV32ForCausalLM", 1, LATEST,
        DEEPSEEK3 | dict(index_topk=24, index_n_heads=32), "deepseek"),
    "deepseek_v4": Model("DeepseekV4ForCausalLM", 1, LATEST,
        DEEPSEEK4, outer=dict(expert_dtype="fp4"), stored=layouts.deepseek_v4, packed=layouts.deepseek_v4_packed,
        length=160, margin=0.06, f32_nmse=3e-4),
    "kimi_k25": Model("Kimi_K25ForConditionalGeneration", 1, BOTH,
        DEEPSEEK3 | UNTIED | dict(model_type="deepseek_v3", n_group=1, topk_group=1),
        outer=dict(architectures=["KimiK25ForConditionalGeneration"], projection_hidden_size=64),
        stored=layouts.kimi_k25),
    "kimi_linear": Model("KimiLinearForCausalLM", 2, BOTH,
        MHA | layers(3, q_lora_rank=None, first_k_dense_replace=1, num_experts=8, num_experts_per_token=2,
            num_shared_experts=1, mla_use_nope=True, moe_router_activation_func="sigmoid", moe_renormalize=True,
            num_expert_group=1, model_max_length=4096, linear_attn_config=dict(full_attn_layers=[3], kda_layers=[1, 2],
            head_dim=64, num_heads=4, short_conv_kernel_size=4)),
        stored=layouts.kimi_linear),
    "youtu": Model("YoutuForCausalLM", 3, BOTH, MHA | dict(pad_token_id=None)),
    # ---- GLM
    "glm": Model("GlmForCausalLM", 3, BOTH, dict(partial_rotary_factor=0.5, head_dim=64)),
    "glm4": Model("Glm4ForCausalLM", 2, BOTH, dict(partial_rotary_factor=0.5)),
    "glm4_moe": Model("Glm4MoeForCausalLM", 1, BOTH, GLM4_MOE | dict(use_qk_norm=True)),
    "glm4_moe_lite": Model("Glm4MoeLiteForCausalLM", 1, BOTH, DEEPSEEK | dict(rope_theta=1e6)),
    "glm_moe_dsa": Model("GlmMoeDsaForCausalLM", 1, BOTH, GLM5),
    "glm_moe_dsa.sparse": Model("GlmMoeDsaForCausalLM", 1, LATEST,
        GLM5 | layers(3, index_topk=24, index_n_heads=32, indexer_types=["full", "full", "shared"]),
        quieter=dict(index_topk=40)),
    "glm5_next": Model("Glm5NextForConditionalGeneration", 1, LATEST,
        DEEPSEEK | layers(4, mlp_layer_types=["dense"] + ["sparse"] * 3, mla_use_nope=True,
            linear_attn_config=dict(head_dim=64, num_heads=4, short_conv_kernel_size=4, gate_lower_bound=-5.0,
            kda_layers=[0, 1, 2], full_attn_layers=[3])), margin=0.04),
    "glm4v": Model("Glm4vForConditionalGeneration", 2, BOTH,
        rope(1e4, mrope_section=[4, 6, 6], partial_rotary_factor=0.5)),
    "glm4v_moe": Model("Glm4vMoeForConditionalGeneration", 2, BOTH,
        GLM4_MOE | rope(1e4, mrope_section=[8, 12, 12], partial_rotary_factor=0.5)),
    "glm_ocr": Model("GlmOcrForConditionalGeneration", 2, BOTH,
        dict(head_dim=128) | rope(1e4, mrope_section=[16, 24, 24], partial_rotary_factor=1.0)),
    "solar_open": Model("SolarOpenForCausalLM", 3, BOTH,
        NO_MTP | dict(first_k_dense_replace=0, intermediate_size=512, partial_rotary_factor=1.0)),
    "dots1": Model("Dots1ForCausalLM", 3, BOTH,
        MHA | SIGMOID | dict(first_k_dense_replace=1, n_shared_experts=2, norm_topk_prob=True,
            routed_scaling_factor=2.5, sliding_window=None)),
    "dots3_note": Model("Dots3NoteForCausalLM", 2, LATEST,
        DEEPSEEK | layers(3, moe_shared_expert_intermediate_size=128, sliding_window_size=8, swa_num_attention_heads=2,
            swa_num_key_value_heads=2, swa_q_lora_rank=192, swa_kv_lora_rank=128, swa_qk_nope_head_dim=192,
            swa_qk_rope_head_dim=64, swa_v_head_dim=128, swa_rope_theta=5e4, rope_theta=8e7,
            apply_mla_qkv_lora_rescale=True, layer_types=[F, F, S], use_dsa=True)),
    # ---- MiniMax, MiMo, Step, Hunyuan, ERNIE, Ling
    "minimax_m2": Model("MiniMaxM2ForCausalLM", 1, BOTH,
        dict(intermediate_size=128, rotary_dim=64, scoring_func="sigmoid") | rope(5e6, partial_rotary_factor=0.5)),
    "minimax_m3_vl": Model("MiniMaxM3SparseForConditionalGeneration", 1, LATEST,
        MINIMAX3 | minimax_sparse(128, 16), outer=dict(projector_hidden_size=64)),
    "mimo_v2_flash": Model("MiMoV2FlashForCausalLM", 1, BOTH,
        SIGMOID | layers(3, num_key_value_heads=1, swa_num_key_value_heads=2, swa_num_attention_heads=4,
            swa_head_dim=192, swa_v_head_dim=128, hybrid_layer_pattern=[0, 1, 1], moe_layer_freq=[0, 1, 1],
            sliding_window=8, sliding_window_size=8, rope_theta=5e6, swa_rope_theta=1e4, partial_rotary_factor=0.334,
            layernorm_epsilon=1e-5, add_swa_attention_sink_bias=True, add_full_attention_sink_bias=False)),
    "step3p7": Model("Step3p7ForConditionalGeneration", 1, BOTH,
        layers(3, layer_types=[F, S, S], sliding_window=8, num_attention_groups=2, moe_num_experts=8, moe_top_k=2,
            share_expert_dim=128, moe_layers_enum="1,2", rope_theta=[5e6, 1e4, 1e4],
            partial_rotary_factors=[0.5, 1.0, 1.0], moe_router_scaling_factor=3.0, norm_expert_weight=True,
            swiglu_limits=[0.0, 0.0, 1.0], swiglu_limits_shared=[0.0, 0.0, 1.5], attention_other_setting=dict(
            attention_type=S, num_attention_heads=6, num_attention_groups=2, head_dim=128, true_head_dim=128))),
    "hunyuan_v1_dense": Model("HunYuanDenseV1ForCausalLM", 2, BOTH, HUNYUAN | TIED),
    "hunyuan_v1_moe": Model("HunYuanMoEV1ForCausalLM", 2, BOTH,
        HUNYUAN | TIED | dict(num_attention_heads=2, num_key_value_heads=1, intermediate_size=128,
            moe_intermediate_size=[128, 128], moe_topk=[2, 2], num_shared_expert=[1, 1])),
    "hunyuan_vl": Model("HunYuanVLForConditionalGeneration", 2, BOTH,
        HUNYUAN | dict(rope_scaling=dict(type="xdrope", alpha=1000.0, factor=1.0, xdrope_section=[16, 16, 16, 16])),
        towers=dict(vision_config=dict(max_image_size=64))),
    "hy_v3": Model("HYV3ForCausalLM", 1, LATEST,
        NO_MTP | dict(first_k_dense_replace=1, route_norm=True, moe_router_use_sigmoid=True)),
    "hy_v4": Model("HYV4ForCausalLM", 2, LATEST, MHA | NO_MTP | layers(3), stored=layouts.hy_v4),
    "ernie4_5": Model("Ernie4_5ForCausalLM", 3, BOTH, tokenizer="mistral"),
    "ernie4_5_moe": Model("Ernie4_5_MoeForCausalLM", 2, BOTH, NO_MTP, "mistral"),
    "paddleocr_vl": Model("PaddleOCRVLForConditionalGeneration", 2, BOTH,
        mrope(5e5, [16, 24, 24]) | UNTIED, "mistral", flat=True),
    "bailing_hybrid": Model("BailingHybridForCausalLM", 2, LATEST,
        MHA | GROUPS | NO_MTP | layers(3, q_lora_rank=None, layer_group_size=3, first_k_dense_replace=1, num_experts=8,
            num_shared_experts=1, score_function="sigmoid", head_dim=128, no_kda_lora=True, norm_topk_prob=True,
            n_group=4, gated_attention_proj_granularity_type="head_wise", moe_shared_expert_intermediate_size=128),
        outer=dict(architectures=["BailingMoeV3ForCausalLM"])),
    # ---- OpenAI, Microsoft, NVIDIA, IBM, Meta
    "gpt_oss": Model("GptOssForCausalLM", 1, BOTH,
        dict(intermediate_size=128, sliding_window=8, max_position_embeddings=131072)),
    "phi": Model("PhiForCausalLM", 3, BOTH, MHA | dict(partial_rotary_factor=0.5, intermediate_size=1024)),
    "phi3": Model("Phi3ForCausalLM", 1, BOTH, tokenizer="phi3"),
    "phimoe": Model("PhimoeForCausalLM", 3, NOWHERE,
        dict(intermediate_size=128, attention_bias=True, lm_head_bias=True, original_max_position_embeddings=4096),
        "phi3", outer=dict(architectures=["PhiMoEForCausalLM"])),
    "bitnet": Model("BitNetForCausalLM", 3, NOWHERE, TIED),
    "nemotron": Model("NemotronForCausalLM", 3, BOTH, dict(partial_rotary_factor=0.5), "mistral"),
    "nemotron_h": Model("NemotronHForCausalLM", 1, BOTH,
        NEMOTRON_H | layers(4, hybrid_override_pattern="M-*-", rms_norm_eps=1e-5),
        unpublished=("layers_block_type", "n_group", "topk_group", "n_routed_experts", "num_experts_per_tok",
            "moe_intermediate_size", "n_shared_experts", "moe_shared_expert_intermediate_size")),
    "nemotron_h.moe": Model("NemotronHForCausalLM", 1, BOTH,
        NEMOTRON_H | layers(4, hybrid_override_pattern="ME*E", norm_eps=1e-5, routed_scaling_factor=2.5),
        unpublished=("layers_block_type",)),
    "granite": Model("GraniteForCausalLM", 1, BOTH, GRANITE, gains=SCALED_EMBEDDING),
    "granitemoe": Model("GraniteMoeForCausalLM", 2, BOTH,
        GRANITE | dict(intermediate_size=128), gains=SCALED_EMBEDDING),
    "granitemoeshared": Model("GraniteMoeSharedForCausalLM", 3, BOTH,
        GRANITE | dict(intermediate_size=128, shared_intermediate_size=192), gains=SCALED_EMBEDDING),
    "granitemoehybrid": Model("GraniteMoeHybridForCausalLM", 2, BOTH,
        GRANITE | MAMBA2 | layers(3, layer_types=["mamba", "attention", "mamba"], position_embedding_type="nope",
            intermediate_size=128, shared_intermediate_size=192),
        gains=SCALED_EMBEDDING),
    "granitemoehybrid.dense": Model("GraniteMoeHybridForCausalLM", 2, BOTH,
        GRANITE | MAMBA2 | dict(layer_types=["attention", "attention"], position_embedding_type="rope",
            num_local_experts=0, num_experts_per_tok=0, shared_intermediate_size=512, rope_theta=1e7),
        gains=SCALED_EMBEDDING),
    "granite_swa": Model("GraniteSWAForCausalLM", 3, LATEST, GRANITE | dict(sliding_window=8), gains=SCALED_EMBEDDING),
    "granitemoe_swa": Model("GraniteMoeSWAForCausalLM", 3, LATEST,
        GRANITE | dict(sliding_window=8, intermediate_size=128, shared_intermediate_size=192), gains=SCALED_EMBEDDING),
    "bamba": Model("BambaForCausalLM", 3, BOTH, MAMBA2 | layers(3, attn_layer_indices=[1], attn_rotary_emb=32)),
    "muse_glimmer": Model("MuseGlimmerForConditionalGeneration", 1, LATEST,
        layers(4, sliding_window=8, final_logit_softcapping=1.0),
        outer=dict(out_hidden_size=256, projector_hidden_size=64), quieter=dict(qk_scale_factor=1.0)),
    "muse_spark": Model("MuseSparkForConditionalGeneration", 2, LATEST,
        layers(4, sliding_window=8, final_logit_softcapping=1.0, moe_hidden_size=192),
        towers=dict(audio_config=dict(num_hidden_layers=4, hidden_sizes=[16] * 4, depths=[1] * 4)),
        outer=dict(out_hidden_size=256, projector_hidden_size=64), quieter=dict(qk_scale_factor=1.0)),
    # ---- Liquid, AI2, Cohere, LG
    "lfm2": Model("Lfm2ForCausalLM", 1, BOTH, LFM2_DENSE),
    "lfm2_moe": Model("Lfm2MoeForCausalLM", 1, BOTH, LFM2 | dict(num_dense_layers=1), margin=0.1),
    "lfm2_vl": Model("Lfm2VlForConditionalGeneration", 2, BOTH,
        LFM2_DENSE | dict(model_type="lfm2", architectures=["Lfm2ForCausalLM"]), outer=dict(projector_hidden_size=64)),
    "lfm3": Model("Lfm3ForCausalLM", 2, LATEST, layers(3, layer_types=["conv", F, S], sliding_window=8)),
    "olmo": Model("OlmoForCausalLM", 3, BOTH, MHA | dict(clip_qkv=2.0)),
    "olmo2": Model("Olmo2ForCausalLM", 2, BOTH, dict(rope_theta=5e5), "olmo2"),
    "olmo3": Model("Olmo3ForCausalLM", 2, BOTH,
        layers(4, sliding_window=8, rope_theta=5e5, max_position_embeddings=65536, rope_scaling=dict(rope_type="yarn",
            factor=8.0, original_max_position_embeddings=8192, attention_factor=1.2079441541679836, beta_fast=32,
            beta_slow=1)),
        "olmo2"),
    "olmoe": Model("OlmoeForCausalLM", 3, BOTH, MHA | dict(intermediate_size=128)),
    "cohere": Model("CohereForCausalLM", 3, BOTH, dict(model_max_length=4096)),
    "cohere2": Model("Cohere2ForCausalLM", 2, BOTH,
        layers(4, sliding_window=8, sliding_window_pattern=4, rotary_pct=1.0, head_dim=64)),
    "cohere2_moe": Model("Cohere2MoeForCausalLM", 2, LATEST,
        layers(5, sliding_window=8, intermediate_size=128, first_k_dense_replace=1, prefix_dense_intermediate_size=512,
            expert_selection_fn="sigmoid", norm_topk_prob=False, rms_norm_eps=1e-6)),
    "exaone4": Model("Exaone4ForCausalLM", 2, BOTH,
        dict(sliding_window=None, sliding_window_pattern=None, layer_types=[F, F]) | TIED),
    # llama.cpp turns on the sliding window by the number of layers.
    "exaone4.32b": Model("Exaone4ForCausalLM", 2, BOTH,
        EXAONE_32B | layers(64, layer_types=[S, S, S, F] * 16, hidden_size=64, intermediate_size=64, head_dim=32,
            num_attention_heads=2, num_key_value_heads=1),
        gains={r"post_\w+norm": 0.15}),
    "exaone4_5": Model("Exaone4_5_ForConditionalGeneration", 2, BOTH,
        EXAONE_32B | layers(64, layer_types=[S, S, S, F] * 16, hidden_size=64, intermediate_size=64, head_dim=32,
            num_attention_heads=2, num_key_value_heads=1),
        gains={r"post_\w+norm": 0.15}),
    "exaone_moe": Model("ExaoneMoeForCausalLM", 2, BOTH, EXAONE_32B | NO_MTP | dict(scoring_func="sigmoid")),
    # ---- Other recent families
    "afmoe": Model("AfmoeForCausalLM", 1, BOTH,
        layers(4, sliding_window=8, mup_enabled=True, route_scale=2.8, route_norm=True, score_func="sigmoid"),
        gains=SCALED_EMBEDDING),
    "laguna": Model("LagunaForCausalLM", 1, LATEST,
        layers(4, layer_types=[F, S, S, S], num_attention_heads_per_layer=[4, 6, 6, 6], sliding_window=8,
            moe_routed_scaling_factor=2.5)),
    "mellum": Model("MellumForCausalLM", 2, LATEST, dict(layer_types=[S, F], sliding_window=8, num_experts=8)),
    "beam": Model("BeamForCausalLM", 2, LATEST,
        GROUPS | layers(3, mlp_layer_types=["dense", "sparse", "sparse"], sliding_window=8,
            final_logit_softcapping=3.0)),
    "flint": Model("FlintForCausalLM", 3, LATEST,
        layers(4, sliding_window=9, no_rope_layer_indices=[0, 1, 3], router_expert_bias=True, scoring_func="sigmoid")),
    "kolibri1": Model("Kolibri1ForCausalLM", 2, LATEST, dict(layer_types=[S, F], sliding_window=9, num_experts=8)),
    "inkling2_text": Model("Inkling2ForCausalLM", 2, LATEST,
        layers(3, layer_types=["hybrid_sliding", "hybrid_sliding", "hybrid"], unpadded_vocab_size=512,
            swa_num_attention_heads=4, swa_num_key_value_heads=2, sliding_window_size=8, rel_extent=32,
            n_layers_per_attn_res_block=2, final_logit_softcapping=3.0)),
    "zaya": Model("ZayaForCausalLM", 3, LATEST, dict(num_experts_per_tok=1, router_hidden_size=64), "gemma4",
        stored=layouts.never_skipping),
    "hrm_text": Model("HrmTextForCausalLM", 3, LATEST,
        dict(prefix_lm=False, embedding_scale=8.0, L_cycles=2), gains=SCALED_EMBEDDING),
    "jais2": Model("Jais2ForCausalLM", 3, BOTH, MHA),
    "minicpm3": Model("MiniCPM3ForCausalLM", 3, BOTH, MHA | dict(hidden_size=512), "mistral", SCALED_EMBEDDING),
    # ---- State spaces
    "mamba": Model("MambaForCausalLM", 3, BOTH),
    "mamba2": Model("Mamba2ForCausalLM", 3, BOTH,
        dict(num_heads=8, n_groups=2, chunk_size=16, intermediate_size=512), "mistral"),
    "falcon_mamba": Model("FalconMambaForCausalLM", 3, BOTH, UNTIED),
    "falcon_h1": Model("FalconH1ForCausalLM", 2, BOTH,
        MAMBA2 | dict(head_dim=128, mamba_d_ssm=512, mamba_rms_norm=True, mamba_norm_before_gate=False,
            embedding_multiplier=2.0, lm_head_multiplier=0.5, mlp_multipliers=[0.8, 0.6], key_multiplier=0.7,
            attention_in_multiplier=1.2, attention_out_multiplier=0.75, ssm_in_multiplier=1.25, ssm_out_multiplier=0.65,
            ssm_multipliers=[0.7, 1.3, 0.6, 1.4, 0.8])),
    "jamba": Model("JambaForCausalLM", 3, BOTH,
        layers(4, intermediate_size=128, attn_layer_period=4, attn_layer_offset=2, use_mamba_kernels=False), "mistral"),
    # ---- Classics
    "gpt2": Model("GPT2LMHeadModel", 3, BOTH, dict(n_ctx=1024)),
    "gpt_neox": Model("GPTNeoXForCausalLM", 3, BOTH,
        dict(rotary_pct=0.25, rotary_emb_base=10000), unpublished=("rope_parameters",)),
    "gpt_bigcode": Model("GPTBigCodeForCausalLM", 3, BOTH, dict(n_inner=1024)),
    "starcoder2": Model("Starcoder2ForCausalLM", 3, BOTH, dict(rope_theta=1e5)),
    "bloom": Model("BloomForCausalLM", 3, BOTH),
    "stablelm": Model("StableLmForCausalLM", 3, BOTH, MHA | dict(use_qkv_bias=True, partial_rotary_factor=0.25)),
    "falcon": Model("FalconForCausalLM", 3, BOTH, unpublished=("num_kv_heads",)),
    "falcon.40b": Model("FalconForCausalLM", 3, BOTH, dict(new_decoder_architecture=True, num_kv_heads=2)),
    "mpt": Model("MptForCausalLM", 3, BOTH, outer=dict(architectures=["MPTForCausalLM"])),
    "dbrx": Model("DbrxForCausalLM", 3, BOTH,
        dict(attn_config=dict(kv_n_heads=2, clip_qkv=2.0, rope_theta=5e5),
            ffn_config=dict(ffn_hidden_size=128, moe_num_experts=8, moe_top_k=2, hidden_size=256)) | rope(5e5)),
}


def sparse(name, right_on, **config):
    MODELS[f"{name}.sparse"] = replace(MODELS[name], right_on=right_on, config=MODELS[name].config | config)


sparse("glm5_next", LATEST, index_topk=24, index_kpool=4, index_n_heads=32)
sparse("minimax_m3_vl", NOWHERE, **minimax_sparse(8, 3))
sparse("qwen4_exp", LATEST, indexer_budget=24, indexer_n_heads=16)

# Where llama.cpp's converter is not simply right. Unless noted, LATEST means that b9222 lacks the architecture.
OLD_TRANSFORMERS = "The converter is right with the transformers that it pins (4.57.6), and not with 5.27."
NO_MTP_FLAG = "The converter needs --no-mtp, as no such layer is stored."
JOINED = " b9222 refuses its joined projections."
OTHER_KEYS = "Differs on latest once the indexer drops keys. The cause was not found, and may be in this model."
WHY = {
    **dict.fromkeys(["deepseek_v32", "deepseek_v32.sparse", "step3p7", "bailing_hybrid", "dots3_note",
        "nemotron_h", "gpt_neox"], OLD_TRANSFORMERS),
    **dict.fromkeys(["qwen3_next", "qwen3_5_moe", "qwen4_exp"], NO_MTP_FLAG),
    **dict.fromkeys(["qwen3_5", "minicpmv4_6"], NO_MTP_FLAG + JOINED),
    "minimax_m3_vl.sparse": OTHER_KEYS,
    "qwen4_exp.sparse": "Converter bug: it turns the indexer off in layers that are named indexed_attention.",
    "glm_moe_dsa.sparse": "b9222 wants an indexer in every layer.",
    "mimo_v2_flash": "Right only with transformers' window, sliding_window_size + 1; the converter writes one less.",
    "mistral_large4": "The converter reads only Mistral's own format. Right from a params.json written for it.",
    "hunyuan_v1_moe": "The converter takes only the published tiktoken vocabulary. Right with this one put in.",
    "falcon": "Converter bug: it takes every head for a KV head. Right when the config says num_kv_heads 1.",
    "bamba": "Converter bug: it permutes whole heads of Q and K. Right when only the rotated half is permuted.",
    "mamba2": "b9222 needs a head count, which the converter does not write.",
    "bitnet": "The converter has no name for ffn_sub_norm in transformers' layout.",
    "deepseek_v2": "The runtime ranks expert groups by their two best scores, not the best. Right without groups.",
    "phimoe": "The runtime differs: RMSNorm for LayerNorm, and plain top-2 routing for SparseMixer.",
}
