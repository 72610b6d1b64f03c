"""From params.json to the config that transformers would have. Messages keep the file's own words."""

import re
from collections.abc import Mapping
from typing import Any

from gguf_tools import limits
from gguf_tools.storage import Settings

ORIGINAL = "original_max_position_embeddings"
SPELLINGS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "num_key_value_heads": "n_kv_heads",
    "rms_norm_eps": "norm_eps",
    "hidden_act": "activation",
    "tie_word_embeddings": "tied_embeddings",
    "max_position_embeddings": ("max_position_embeddings", "max_seq_len"),
}
EXPERT_SPELLINGS = {
    "num_experts": "moe.num_experts",
    "num_experts_per_tok": "moe.num_experts_per_tok",
    "moe_intermediate_size": "moe.expert_hidden_dim",
    "moe_layer_freq": "moe.route_every_n",
    "first_k_dense_replace": "moe.first_k_dense_replace",
    "routed_scaling_factor": "moe.routed_scale",
    "n_shared_experts": "moe.num_shared_experts",
    "n_group": "moe.num_expert_groups",
    "topk_group": "moe.num_expert_groups_per_tok",
}
# Releases differ in whether the indexer's keys have a prefix.
SPARSE_SPELLINGS = {
    **{
        f"index_{key}": (f"dsa.{key}", f"dsa.index_{key}")
        for key in ("topk", "n_heads", "head_dim", "rope_head_dim", "nope")
    },
    **{f"indexer_{key}": (f"dsa.{key}", f"dsa.indexer_{key}") for key in ("norm_eps", "match_nope", "ssmax_scaling")},
    "indexer_types": ("dsa.sharing", "dsa.index_sharing"),
    "no_rope_layers": ("nope",),
    "kv_source_layers": ("kv_sharing.source_layers_str",),
    "final_logit_softcapping": ("softmax_tanh_gating",),
}
# The keys of each section that are understood here, or that change nothing in a text's logits.
KNOWN_KEYS = {
    "": """dim hidden_dim n_layers n_heads n_kv_heads norm_eps activation tied_embeddings max_position_embeddings
        max_seq_len head_dim vocab_size rope_theta sliding_window ragged_attention yarn llama_4_scaling moe q_lora_rank
        kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim model_type dtype quantization_config vision_encoder
        multimodal dropout causal model_parallel is_sequence_parallel context_parallel max_concurrent_tokens""",
    "moe": """num_experts num_experts_per_tok expert_hidden_dim route_every_n first_k_dense_replace routed_scale
        num_shared_experts num_expert_groups num_expert_groups_per_tok renorm_strategy expert_parallel
        expert_model_parallel""",
    "yarn": f"factor {ORIGINAL} beta alpha apply_scale",
    "llama_4_scaling": f"beta {ORIGINAL}",
}
KNOWN_WITH_AN_INDEXER = {
    "": f"{KNOWN_KEYS['']} dsa nope kv_sharing softmax_tanh_gating lerope ssmax_scaling mtp",
    "dsa": """topk n_heads head_dim rope_head_dim nope sharing index_topk index_n_heads index_head_dim
        index_rope_head_dim index_nope index_sharing norm_eps match_nope ssmax_scaling indexer_norm_eps
        indexer_match_nope indexer_ssmax_scaling fp8_indexer fp8_kv_cache""",
    "kv_sharing": "source_layers_str",
}


def as_transformers_has_it(params: Settings) -> Settings:
    _check_keys(params, KNOWN_KEYS | KNOWN_WITH_AN_INDEXER if "dsa" in params else KNOWN_KEYS)
    config, window = params.respelled(**SPELLINGS, **(EXPERT_SPELLINGS if "moe" in params else {})), _window(params)
    # The first Mistral, which has a window, names no base.
    config = config.with_defaults(rope_theta=1e4 if window else 1e6, q_lora_rank=None)
    if "max_position_embeddings" not in config:
        config = config.with_values(max_position_embeddings=32768)
    config = config.with_values(sliding_window=window, rope_parameters=_rope(config), model_type=_model_type(params))
    if "kv_lora_rank" in config:
        config.expect("sliding_window")
    return _with_indexer(config) if "dsa" in params else config


def refuse_unknown_keys(section: Settings, known: str) -> None:
    for key in section:
        if key not in known.split() and section.values[key] and not key.startswith("_"):
            way_out = f"If it changes nothing, pass --set {section.path}{key}=null."
            raise section.unsupported(key, "its effect on the model is unknown", way_out)


def _check_keys(params: Settings, known_keys: Mapping[str, str]) -> None:
    params.expect("causal", True)
    params.section("moe").expect("renorm_strategy", "WEIGHTS")
    for name, known in known_keys.items():
        refuse_unknown_keys(params.section(name) if name else params, known)


def _model_type(params: Settings) -> str:
    if "dsa" in params:
        return "mistral_large4"
    if "kv_lora_rank" in params:
        return "mistral4"
    return "mixtral" if "moe" in params else "ministral3" if "llama_4_scaling" in params else "mistral"


def _window(params: Settings) -> int | None:
    """The smallest, where layers differ. llama.cpp runs these models without one, which is exact until that fills."""
    key = params.spelling("sliding_window", "ragged_attention")
    stated = params.values.get(key)
    items = stated.split(",") if isinstance(stated, str) else stated if isinstance(stated, list) else [stated]
    sizes = [str(item).strip() for item in items if item not in (None, "null", "None", "")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,8}", size) for size in sizes):
        raise params.invalid(key, "a size, or a list of sizes and nulls")
    return min(map(int, sizes), default=None)


def _rope(config: Settings) -> dict[str, Any]:
    yarn, growth = config.section("yarn"), config.section("llama_4_scaling")
    rope: dict[str, Any] = {"rope_type": "yarn" if yarn else "default", "rope_theta": config.number("rope_theta")}
    if yarn:
        rope |= {"factor": yarn.number("factor"), ORIGINAL: yarn.integer(ORIGINAL, most=1 << 31)}
        rope |= {"beta_fast": yarn.number("beta", 32.0), "beta_slow": yarn.number("alpha", 1.0)}
        if not yarn.flag("apply_scale", True):
            rope["attention_factor"] = 1.0
        elif "kv_lora_rank" in config:  # as in DeepSeek, the gain is then on whole queries and keys
            rope |= {"mscale": 1.0, "mscale_all_dim": 1.0}
    if growth:
        rope["llama_4_scaling_beta"] = growth.number("beta", 0.0, positive=False)
        if rope.setdefault(ORIGINAL, growth.integer(ORIGINAL, most=1 << 31)) != growth.values[ORIGINAL]:
            raise growth.unsupported(ORIGINAL, "llama.cpp has one such length, which is YaRN's too")
    return rope


def _with_indexer(config: Settings) -> Settings:
    """Mistral Large 4. llama.cpp takes for granted all that its params.json turns on."""
    config = config.respelled(**SPARSE_SPELLINGS)
    config.expect("llama_4_scaling")
    config.expect("index_nope", False)
    config.expect("index_rope_head_dim", -1, config.integer("qk_rope_head_dim"))
    if yarn := config.section("yarn"):
        yarn.with_defaults(apply_scale=True).expect("apply_scale", False)
    for key in "lerope", "ssmax_scaling", "indexer_ssmax_scaling", "indexer_match_nope":
        if not config.flag(key, False):
            raise config.unsupported(key, "llama.cpp runs this model only with true")

    layers = config.integer("num_hidden_layers", most=limits.LAYERS)
    return config.with_defaults(final_logit_softcapping=None).with_values(
        no_rope_layers=_pattern(config, "no_rope_layers", {"rope": 1, "nope": 0}, layers),
        indexer_types=_pattern(config, "indexer_types", {"full": "full", "shared": "shared"}, layers),
        kv_source_layers=_numbers(config, "kv_source_layers"),
    )


def _pattern(config: Settings, key: str, meanings: Mapping[str, object], layers: int) -> list[object]:
    """It repeats through the layers. Without one, all are of the first kind."""
    words = (config.text(key, "") or next(iter(meanings))).split(",")
    if not set(meanings).issuperset(words):
        raise config.invalid(key, f"{' or '.join(meanings)}, several times with commas")
    return [meanings[words[index % len(words)]] for index in range(layers)]


def _numbers(config: Settings, key: str) -> list[int]:
    words = text.split(",") if (text := config.text(key, "")) else []
    if not all(re.fullmatch(r" ?[0-9]{1,4}", word) for word in words):
        raise config.invalid(key, "numbers with commas")
    return list(map(int, words))
