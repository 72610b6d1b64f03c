"""Any Mistral in the company's own format. Its settings and tensors are restated for the family that it belongs to."""

import re
from typing import Any

from gguf_tools.architectures.family import Family
from gguf_tools.architectures.parts.attention import Heads, paired_halves
from gguf_tools.architectures.parts.towers import Tower
from gguf_tools.architectures.registry import find_family
from gguf_tools.architectures.scope import Ledger, Scope
from gguf_tools.errors import SourceError
from gguf_tools.model import Model
from gguf_tools.storage import Settings
from gguf_tools.weights import Weight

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
# The other keys of each section that are understood here, or that change nothing in a text's logits.
KNOWN_KEYS = {
    "": """dim hidden_dim n_layers n_heads n_kv_heads norm_eps activation tied_embeddings max_position_embeddings
        max_seq_len head_dim vocab_size rope_theta sliding_window ragged_attention yarn llama_4_scaling moe q_lora_rank
        kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim model_type dtype quantization_config vision_encoder
        multimodal dropout causal model_parallel is_sequence_parallel context_parallel max_concurrent_tokens""",
    "moe": """num_experts num_experts_per_tok expert_hidden_dim route_every_n first_k_dense_replace routed_scale
        num_shared_experts num_expert_groups num_expert_groups_per_tok renorm_strategy expert_parallel
        expert_model_parallel""",
    "yarn": "factor original_max_position_embeddings beta alpha apply_scale",
    "llama_4_scaling": "beta original_max_position_embeddings",
}
ENDS = {"tok_embeddings": "model.embed_tokens", "layers": "model.layers", "norm": "model.norm", "output": "lm_head"}
MODULES = {
    "attention": "self_attn",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "feed_forward": "mlp",
    **{name: f"mlp.{name}" for name in ("gate", "experts", "shared_experts")},
}
LEAVES = {
    **{f"w{letter}": f"{letter}_proj" for letter in "qkvo"},
    **{"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"},
    **{"wq_a": "q_a_proj", "wq_b": "q_b_proj", "wkv_a_with_mqa": "kv_a_proj_with_mqa", "wkv_b": "kv_b_proj"},
    **{"q_a_norm": "q_a_layernorm", "kv_a_norm": "kv_a_layernorm"},
}
TOWERS = [
    Tower("vision", ["vision_encoder", "vision_language_adapter", "patch_merger", "pre_mm_projector_norm"]),
    Tower("audio", ["mm_whisper_embeddings.whisper_encoder", "mm_whisper_embeddings.audio_language_projection"]),
]


class MistralFormat(Family):
    has_layers = False

    def describe(self, source: Scope, config: Settings) -> Model:
        _refuse_unknown_keys(config)
        for tower in TOWERS:
            tower.leave_out(source)
        model_type, config = _model_type(config), _restated(config)
        heads = None if "kv_lora_rank" in config else Heads.read(config)
        _restate_weights(source.ledger, heads)
        if "chat_template.jinja" not in source.ledger.folder:
            source.warn("Mistral's own format has no chat template here. To chat, give one with --chat-template FILE.")
        return find_family(Settings({"model_type": model_type}, config.file)).describe(source, config)


def _refuse_unknown_keys(params: Settings) -> None:
    params.expect("causal", True)
    params.section("moe").expect("renorm_strategy", "WEIGHTS")
    for name, known in KNOWN_KEYS.items():
        section = params.section(name) if name else params
        for key in section:
            if key not in known.split() and section.values[key] and not key.startswith("_"):
                way_out = f"If it changes nothing, pass --set {section.path}{key}=null."
                raise section.unsupported(key, "its effect on the model is unknown", way_out)


def _model_type(params: Settings) -> str:
    if "kv_lora_rank" in params:
        return "mistral4"
    return "mixtral" if "moe" in params else "ministral3" if "llama_4_scaling" in params else "mistral"


def _restated(params: Settings) -> Settings:
    config = params.respelled(**SPELLINGS, **(EXPERT_SPELLINGS if "moe" in params else {}))
    window = _window(params)
    # The first Mistral, which has a window, names no base.
    config = config.with_defaults(rope_theta=1e4 if window else 1e6, q_lora_rank=None)
    if "max_position_embeddings" not in config:
        config = config.with_values(max_position_embeddings=32768)
    return config.with_values(sliding_window=window, rope_parameters=_rope(config), model_type=_model_type(params))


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
    yarn, growth, original = (
        config.section("yarn"),
        config.section("llama_4_scaling"),
        "original_max_position_embeddings",
    )
    rope: dict[str, Any] = {"rope_type": "yarn" if yarn else "default", "rope_theta": config.number("rope_theta")}
    if yarn:
        rope |= {"factor": yarn.number("factor"), original: yarn.integer(original, most=1 << 31)}
        rope |= {"beta_fast": yarn.number("beta", 32.0), "beta_slow": yarn.number("alpha", 1.0)}
        if not yarn.flag("apply_scale", True):
            rope["attention_factor"] = 1.0
        elif "kv_lora_rank" in config:  # as in DeepSeek, the gain is then on whole queries and keys
            rope |= {"mscale": 1.0, "mscale_all_dim": 1.0}
    if growth or "kv_lora_rank" in config:
        rope["llama_4_scaling_beta"] = growth.number("beta", 0.0, positive=False)
    if growth and rope.setdefault(original, growth.integer(original, most=1 << 31)) != growth.values[original]:
        raise growth.unsupported(original, "llama.cpp has one such length, which is YaRN's too")
    return rope


def _restate_weights(ledger: Ledger, heads: Heads | None) -> None:
    stored, ledger.remaining = ledger.remaining, {}
    for name, found in stored.items():
        if _usual_name(name) in ledger.remaining:
            raise SourceError(f"{name}: is stored under two names. Export the checkpoint again.")
        ledger.remaining[_usual_name(name)] = _with_halves(name, found, heads) if isinstance(found, Weight) else found
    ledger.inventory.weights = dict(ledger.remaining)


def _usual_name(name: str) -> str:
    first, *steps = name.removeprefix("mm_whisper_embeddings.").split(".")
    if first not in ENDS:
        return name
    if first == "layers" and len(steps) > 1:
        steps = [steps[0], MODULES.get(steps[1], steps[1]), *(LEAVES.get(step, step) for step in steps[2:])]
    return ".".join([ENDS[first], *steps])


def _with_halves(name: str, weight: Weight, heads: Heads | None) -> Weight:
    """Mistral rotates neighbouring rows, as llama.cpp does. The family expects halves, and will undo this."""
    is_rotated = name.startswith("layers.") and name.endswith((".wq.weight", ".wk.weight"))
    if heads and is_rotated and heads.size % 2 == 0 and weight.shape[0] % heads.size == 0:
        return weight.rows(paired_halves(weight.shape[0] // heads.size, heads.size).argsort())
    return weight


TINY_PARAMS = {
    "dim": 256,
    "hidden_dim": 256,
    "n_layers": 1,
    "n_heads": 4,
    "n_kv_heads": 2,
    "norm_eps": 1e-5,
    "vocab_size": 320,
}

FAMILIES = [MistralFormat("Mistral's own format", "llama", [], ["transformer"], tiny=TINY_PARAMS)]
