"""The config that a GGUF file's keys imply, as far as it decides the shapes and the order of a family's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gguf_tools import limits
from gguf_tools.model import Model, layer_of
from gguf_tools.storage import Settings

# Each of llama.cpp's keys, and the words that configs have for it.
WORDS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.q_lora_rank": "q_lora_rank",
    "attention.kv_lora_rank": "kv_lora_rank",
    "attention.value_length_mla": "v_head_dim",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "expert_count": "num_experts num_local_experts n_routed_experts",
    "expert_used_count": "num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_shared_count": "n_shared_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "attention.indexer.head_count": "index_n_heads",
    "attention.indexer.key_length": "index_head_dim",
    "interleave_moe_layer_step": "interleave_moe_layer_step",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim linear_value_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "rope.freq_base": "rope_theta",
}


def implied_config(model: Model, label: str, example: Mapping[str, Any]) -> Settings:
    """`example` is a config of the family, and lends the flags that only one value of is allowed."""
    values: dict[str, Any] = {key: value for key, value in example.items() if isinstance(value, bool | str)}
    for key, words in WORDS.items():
        value = model.value(key)
        if isinstance(value, np.ndarray):  # with a number for each layer, or zero where it has no such part
            value = next(filter(None, value.ravel().tolist()), None)
        if value is not None:
            values |= dict.fromkeys(words.split(), value or None)
    values |= _layers(model)
    values["vocab_size"] = values["vocab_size_per_layer_input"] = model.vocabulary_size
    values["tie_word_embeddings"] = "output.weight" not in model.slots
    values["enable_moe_block"] = "num_experts" in values
    rotated, head = model.count("rope.dimension_count"), model.count("attention.key_length")
    if latent_head := model.count("attention.key_length_mla"):
        values |= {"qk_rope_head_dim": rotated, "qk_nope_head_dim": latent_head - rotated, "head_dim": None}
        values |= {"num_key_value_heads": values.get("num_attention_heads"), "q_lora_rank": values.get("q_lora_rank")}
    elif isinstance(slides := model.value("attention.sliding_window_pattern"), np.ndarray):
        values |= _sliding_layers(model, slides.astype(bool)[: values["num_hidden_layers"]])
    elif rotated:
        head = head or model.count("embedding_length") // max(model.count("attention.head_count"), 1)
        values["partial_rotary_factor"] = rotated / head if head else None
    if isinstance(sections := model.value("rope.dimension_sections"), np.ndarray):
        values["rope_parameters"] = {"mrope_section": sections[:3].tolist()}
    return Settings(values, label)


def _layers(model: Model) -> dict[str, Any]:
    """Their kinds, as their tensors show."""
    count = min(model.count("block_count") - model.count("nextn_predict_layers"), limits.LAYERS + 1)
    slots = [set[str]() for _ in range(count)]
    for name in model.slots:
        if 0 <= layer_of(name) < count:
            slots[layer_of(name)].add("experts" if "_exps." in name else name.split(".")[2].partition("_")[0])
    routes = ["experts" in each for each in slots]
    values: dict[str, Any] = {
        "num_hidden_layers": count,
        "first_k_dense_replace": routes.index(True) if any(routes) else count,
        "mlp_layer_types": ["sparse" if each else "dense" for each in routes],
    }
    mixers = [
        "conv" if "shortconv" in each else "linear_attention" if "ssm" in each else "full_attention" for each in slots
    ]
    return values | ({"layer_types": mixers} if len(set(mixers)) > 1 else {})


def _sliding_layers(model: Model, slides: np.ndarray[Any, Any]) -> dict[str, Any]:
    """They may have other heads than the rest."""
    values: dict[str, Any] = {"layer_types": ["sliding_attention" if each else "full_attention" for each in slides]}
    heads, widths = model.value("attention.head_count_kv"), model.value("feed_forward_length")
    if (size := model.count("attention.key_length_swa")) and not slides.all():
        full = int(slides.argmin())
        values |= {"head_dim": size, "global_head_dim": model.count("attention.key_length")}
        values["attention_k_eq_v"] = f"blk.{full}.attn_v.weight" not in model.slots
        values["use_double_wide_mlp"] = np.unique(widths).size > 1
        if np.size(heads) >= slides.size > 1:
            values["num_global_key_value_heads"] = int(heads[full])
    return values
