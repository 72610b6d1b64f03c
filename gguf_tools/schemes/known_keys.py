"""The keys that producers write about quantization. One that is not here may change the maths, unknown to us."""

from collections.abc import Iterator

from gguf_tools.storage import Settings

_BY_PRODUCER = {
    "transformers": """quant_method activation_scheme activation_scale_ub dequantize expert_dtype fmt scale_fmt
        ignored_layers modules_to_convert modules_to_not_convert weight_block_size use_optimized_inference""",
    "ModelOpt": """quant_algo kv_cache_quant_algo moe_quant_algo exclude_modules has_zero_point pre_quant_scale
        producer quantized_layers""",
    "compressed-tensors": """config_groups format global_compression_ratio ignore kv_cache_scheme quantization_status
        moe_sparsity_config sparsity_config transform_config version run_compressed""",
    "its groups": "targets weights input_activations output_activations",
    "its weights": """num_bits type symmetric strategy block_structure actorder scale_dtype zp_dtype observer
        observer_kwargs cast_to_original_dtype""",
    "AWQ": "zero_point w_bit q_group_size backend do_fuse fuse_max_seq_len modules_to_fuse exllama_config",
    "GPTQ": """bits group_size sym desc_act static_groups act_group_aware checkpoint_format is_marlin_format method
        pack_dtype pack_impl dynamic lm_head meta damp_percent damp_auto_increment true_sequential dataset tokenizer
        model_name_or_path model_file_base_name model_seqlen batch_size pad_token_id max_input_length use_cuda_fp16
        use_exllama disable_exllama cache_block_outputs block_name_to_quantize modules_in_block_to_quantize
        module_name_preceding_first_block weight_scale_method weight_scale_semantics rotation""",
    "AutoRound": """packing_format provider autoround_version data_type extra_config regex_config act_bits act_sym
        act_data_type act_dynamic act_group_size amp iters lr minmax_lr nsamples seqlen gradient_accumulate_steps
        enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input low_gpu_mem_usage quant_block_list
        to_quant_block_names supported_types static_kv_dtype static_attention_dtype static_kv_granularity
        static_attention_granularity""",
}
KNOWN = frozenset(key for keys in _BY_PRODUCER.values() for key in keys.split())


def unknown_keys(settings: Settings) -> Iterator[str]:
    groups = settings.section("config_groups").objects()
    for place in settings, *groups, *(group.section("weights") for group in groups):
        yield from (place.path + key for key in place if key not in KNOWN)
