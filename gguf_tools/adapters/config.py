"""What adapter_config.json says of the maths."""

import re

from gguf_tools.storage import Settings

# PEFT's other ways to begin take a part out of the base's weights, which is in no file.
LEAVE_THE_BASE = True, False, "gaussian", "eva", "orthogonal"
# Those that are read here, and those that only steer training or say what the tensors show anyway.
KNOWN_KEYS = {
    *("peft_type", "r", "lora_alpha", "use_rslora", "alpha_pattern", "rank_pattern", "init_lora_weights"),
    *("fan_in_fan_out", "use_dora", "bias", "lora_bias", "modules_to_save", "trainable_token_indices"),
    *("target_modules", "target_parameters", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("alora_invocation_tokens", "ensure_weight_tying", "base_model_name_or_path", "revision", "task_type"),
    *("auto_mapping", "peft_version", "inference_mode", "lora_dropout", "runtime_config", "qalora_group_size"),
    *("eva_config", "loftq_config", "corda_config", "megatron_core", "megatron_config", "merge_weights"),
    *("lorap_lr_ratio", "lorap_emb_lr", "lora_dtype", "unsloth_fixed"),
}
MOST_CHOICES = 4  # repetitions and groups in a pattern; with more, matching a name can take for ever


def check_config(config: Settings) -> None:
    if config.text("peft_type", "LORA") != "LORA":
        raise _refusal(config, "peft_type", "only LoRA is supported")
    if config.values.get("init_lora_weights", True) not in LEAVE_THE_BASE:
        raise _refusal(
            config, "init_lora_weights", "PEFT then changes the base's weights too, in a way that no file has"
        )
    for key in config:
        if key not in KNOWN_KEYS and config.values[key]:
            raise _refusal(config, key, "that variant of LoRA is not supported")
    for pattern in config.section("alpha_pattern"):
        if re.search(r"\)[*+{]", pattern) or len(re.findall(r"[(*+?{]", pattern)) > MOST_CHOICES:
            raise config.invalid("alpha_pattern", "made of simpler regular expressions")


def factor(config: Settings, module: str, rank: int) -> float:
    """That of a pair's product."""
    patterns = config.section("alpha_pattern")
    try:
        key = next((key for key in patterns if re.match(rf"(.*\.)?({key})$", module)), None)
    except re.error:
        raise config.invalid("alpha_pattern", "made of regular expressions") from None
    alpha = config.number("lora_alpha", 8, positive=False) if key is None else patterns.number(key, positive=False)
    return float(alpha / (rank**0.5 if config.flag("use_rslora", False) else rank))


def _refusal(config: Settings, key: str, why: str) -> Exception:
    return config.unsupported(key, why, "Merge it with PEFT's merge_and_unload, and convert that.")
