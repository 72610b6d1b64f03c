"""What the config says about quantization. Tensors speak for themselves, so this is only what they cannot tell."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gguf_tools.errors import dispensable, some_of
from gguf_tools.schemes import foreign
from gguf_tools.schemes.foreign import CONVERT_THE_ORIGINAL, refuse_run_time_rotations
from gguf_tools.storage import FLOATS, Folder, Settings, StoredTensor

AUTO_ROUND = ("auto-round", "intel/auto-round")
METHODS = {
    *("", "modelopt", "modelopt_fp4", "modelopt_mixed", "compressed-tensors"),
    *("fp8", "fbgemm_fp8", "mxfp4", "mxfp8", "awq", "gptq", *AUTO_ROUND),
}
# Where the settings were kept before transformers had a place for them, and the methods that each file may be of.
OWN_FILES = {
    "quantize_config.json": ("gptq", "fp8"),
    "quant_config.json": ("awq",),
    "quantization_config.json": AUTO_ROUND,
}
# AutoRound's packing_format, and whose layout it is.
PACKINGS = {
    **dict.fromkeys(("auto_round:auto_gptq", "auto_round:gptq"), "gptq"),
    **dict.fromkeys(("auto_round", "auto_round:gptqmodel"), "gptq_v2"),
    **dict.fromkeys(("auto_round:auto_awq", "auto_round:awq"), "awq"),
    **dict.fromkeys(("auto_round:fp8", "auto_round:fp8_static", "auto_round:llm_compressor"), "told by its tensors"),
}
_BY_PRODUCER = {
    "transformers": """quant_method activation_scheme activation_scale_ub dequantize expert_dtype fmt scale_fmt
        ignored_layers modules_to_convert modules_to_not_convert weight_block_size use_optimized_inference""",
    "MiMo": "store_dtype mxfp4_block_size packed_modules_mapping",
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


@dataclass(frozen=True)
class QuantizationConfig:
    settings: Settings
    method: str
    blocks: frozenset[tuple[int, int]] = frozenset()  # the rows and columns that may share a scale
    integer_bits: frozenset[int] = frozenset()
    symmetric: bool | None = None  # of all integer weights; None if they differ, or it is not said
    zeros_minus_one: bool = False
    needs_group_tables: bool = False
    fp8_scales_divide: bool = False
    notes: tuple[str, ...] = ()


def read_quantization_config(
    folder: Folder, config: Settings, tensors: Mapping[str, StoredTensor]
) -> QuantizationConfig:
    settings, method = _find_settings(folder, config)
    refuse_run_time_rotations(settings)
    is_unquantized = tensors and all(tensor.dtype in FLOATS or len(tensor.shape) < 2 for tensor in tensors.values())
    if is_unquantized and method and (method in METHODS or method in foreign.METHODS):
        note = f"The config says that the model is quantized with {method}, but its weights are plain floats."
        return QuantizationConfig(Settings({}, settings.file), "", notes=(note,))
    if method not in METHODS:
        raise foreign.refusal(folder.label, method)

    declared = _read_method(settings, method)
    modelopt = Settings({}, "")
    with dispensable():
        modelopt = folder.read_settings("hf_quant_config.json").section("quantization")
    refuse_run_time_rotations(modelopt)
    if unknown := [*unknown_keys(settings), *unknown_keys(modelopt)]:
        note = (
            f"No known quantizer writes {some_of(unknown, 8)}, so it was not applied. If it changes how weights are "
            "read, this file is wrong."
        )
        return replace(declared, notes=(note,))
    return declared


def _find_settings(folder: Folder, config: Settings) -> tuple[Settings, str]:
    places = [
        place.section(key)
        for key in ("quantization_config", "compression_config")
        for place in (config, config.section("text_config"))
    ]
    settings = next(filter(None, places), places[0])
    method = _method(settings, config)
    for file, owners in OWN_FILES.items():
        own = folder.read_settings(file) if method in ("", *owners) else Settings({}, file)
        owner = own.text("quant_method", owners[0]).lower()
        if owner in owners and method in ("", owner) and ("bits" in own or "w_bit" in own):
            method = owner
            settings = Settings({**own.values, **settings.values}, settings.file, settings.path) if settings else own
    return settings, method


def _read_method(settings: Settings, method: str) -> QuantizationConfig:
    if (sparsity := settings.section("sparsity_config")).text("format", "dense") != "dense":
        raise sparsity.unsupported("format", "only densely stored weights can be read", CONVERT_THE_ORIGINAL)
    if settings.text("format", "") in ("marlin-24", "mxfp6-pack-quantized"):
        raise settings.unsupported("format", "this converter cannot read that layout", CONVERT_THE_ORIGINAL)
    if method in AUTO_ROUND:
        return _auto_round(settings)
    if method == "awq":
        return _awq(settings)
    return _gptq(settings) if method == "gptq" else _in_config_groups(settings, method)


def _auto_round(settings: Settings) -> QuantizationConfig:
    key = settings.spelling("packing_format", "backend")
    layout = PACKINGS.get(settings.text(key, ""))
    if key not in settings and settings.flag("sym", False):
        layout = "gptq"  # its default; the zero points, which must be the middle code, will confirm it
    if layout is None:
        raise settings.unsupported(key, f"only {', '.join(PACKINGS)} can be read", CONVERT_THE_ORIGINAL)
    if layout.startswith("gptq"):
        return _gptq(settings.with_defaults(checkpoint_format=layout))
    return _awq(settings) if layout == "awq" else _in_config_groups(settings, AUTO_ROUND[0])


def _method(settings: Settings, config: Settings) -> str:
    if "quant_method" in settings:
        return settings.text("quant_method").lower()
    if settings.values.get("load_in_4bit") or settings.values.get("load_in_8bit"):
        return "bitsandbytes"
    mlx = config.values.get("quantization")
    return "mlx" if isinstance(mlx, dict) and "bits" in mlx else ""


def _overrides(settings: Settings) -> list[Settings]:
    """Of the modules that have settings of their own, as GPTQModel and AutoRound list them."""
    return [*settings.section("dynamic").objects(), *settings.section("extra_config").objects()]


def _scales_divide(settings: Settings) -> bool:
    """GPTQModel's FP8 may store 448 / amax under the name that others give to its reciprocal."""
    key = "weight_scale_semantics"
    meaning = settings.text(key, "" if "weight_scale_method" in settings else "multiplier")
    if meaning not in ("inverse", "multiplier"):
        raise settings.invalid(key, "inverse, for scales that divide, or multiplier")
    for override in _overrides(settings):
        if override.text(key, meaning) != meaning:
            raise override.unsupported(key, "the other modules' scales mean the opposite", CONVERT_THE_ORIGINAL)
    return meaning == "inverse"


def _in_config_groups(settings: Settings, method: str) -> QuantizationConfig:
    weights = [group.section("weights") for group in settings.section("config_groups").objects()]
    blocks = [_block(place, "weight_block_size") for place in (settings, *_overrides(settings))]
    blocks += [_block(group, "block_structure") for group in weights]
    blocks += [(1, group.integer("group_size")) for group in weights if group.values.get("strategy") == "group"]
    integers = [group for group in weights if group.values.get("type") == "int"]
    bits = frozenset(group.integer("num_bits", 8) for group in integers)
    symmetric = _agreed({group.flag("symmetric", True) for group in integers})
    sizes = frozenset(filter(None, blocks))
    return QuantizationConfig(settings, method, sizes, bits, symmetric, fp8_scales_divide=_scales_divide(settings))


def _awq(settings: Settings) -> QuantizationConfig:
    for key in ("version", "format", "checkpoint_format"):
        if settings.text(key, "gemm").lower() != "gemm":
            raise settings.unsupported(key, "only AWQ's GEMM layout can be read", CONVERT_THE_ORIGINAL)
    if settings.text("backend", "").lower() == "llm-awq":
        raise settings.unsupported("backend", "only AutoAWQ's layout can be read", CONVERT_THE_ORIGINAL)
    return QuantizationConfig(settings, "awq", _group_sizes([settings, *_overrides(settings)]))


def _gptq(settings: Settings) -> QuantizationConfig:
    key = settings.spelling("checkpoint_format", "format")
    layout = settings.text(key, "gptq").lower()
    if layout not in ("gptq", "gptq_v2") or settings.flag("is_marlin_format", False):
        key = "is_marlin_format" if layout in ("gptq", "gptq_v2") else key
        raise settings.unsupported(key, "only the layouts gptq and gptq_v2 can be read", CONVERT_THE_ORIGINAL)
    overrides = _overrides(settings)  # a module's tensors tell which are its own, except for symmetry
    symmetric = settings.flag("sym", False)
    reordered = settings.flag("desc_act", False) and not settings.flag("static_groups", False)
    return QuantizationConfig(
        settings,
        "gptq",
        _group_sizes([settings, *overrides]),
        symmetric=_agreed({symmetric, *(each.flag("sym", symmetric) for each in overrides)}),
        zeros_minus_one=layout == "gptq",
        needs_group_tables=reordered,
    )


def _group_sizes(places: list[Settings]) -> frozenset[tuple[int, int]]:
    sizes = (place.integer(place.spelling("group_size", "q_group_size"), -1, least=-1) for place in places)
    return frozenset((1, size) for size in sizes if size > 0)


def _agreed(answers: set[bool]) -> bool | None:
    return answers.pop() if len(answers) == 1 else None


def _block(settings: Settings, key: str) -> tuple[int, int] | None:
    value = settings.values.get(key)
    if isinstance(value, str):  # "128x128", in early compressed-tensors
        sides = [int(side) if side.isdecimal() and len(side) < 9 else 0 for side in value.split("x")]
    else:
        sides = settings.list_of(key, int)
    if sides and (len(sides) != 2 or not all(0 < side < 1 << 30 for side in sides)):
        raise settings.invalid(key, "two whole numbers above zero")
    return (sides[0], sides[1]) if sides else None


def unknown_keys(settings: Settings) -> Iterator[str]:
    groups = settings.section("config_groups").objects()
    for place in settings, *groups, *(group.section("weights") for group in groups):
        yield from (place.path + key for key in place if key not in KNOWN)
