"""Mistral's own format, made from the zoo's models and judged by their logits."""

import json
import math
import re
import shutil
from functools import reduce

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import edit_json, gguf_metadata, gguf_values, read_tensors, write_tensors
from tests.support.made import tower_model, zoo_model
from tests.support.planning import plan_of
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised

NAMES = {
    r"^(language_model\.|model\.)+": "",
    "^embed_tokens": "tok_embeddings",
    "^lm_head": "output",
    "^vision_tower": "vision_encoder",
    r"^multi_modal_projector\.norm": "pre_mm_projector_norm",
    r"^multi_modal_projector\.linear_1": "vision_language_adapter.w_in",
    r"^multi_modal_projector\.linear_2": "vision_language_adapter.w_out",
    r"^multi_modal_projector\.": "",
    "self_attn": "attention",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    r"mlp\.(gate\.|experts|shared_experts)": r"\1",
    "mlp|block_sparse_moe": "feed_forward",
    r"\b([qkvo]|q_a|q_b|kv_b)_proj\b": r"w\1",
    "kv_a_proj_with_mqa": "wkv_a_with_mqa",
    "_a_layernorm": "_a_norm",
    **{"gate_proj": "w1", "down_proj": "w2", r"\bup_proj": "w3"},
    "weight_scale_inv": "qscale_weight",
}
KEYS = {
    **{"hidden_size": "dim", "intermediate_size": "hidden_dim", "num_hidden_layers": "n_layers"},
    **{"num_attention_heads": "n_heads", "num_key_value_heads": "n_kv_heads", "rms_norm_eps": "norm_eps"},
    **{key: key for key in ("head_dim", "vocab_size", "max_position_embeddings", "q_lora_rank", "kv_lora_rank")},
    **{key: key for key in ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")},
}
EXPERT_KEYS = {
    **dict.fromkeys(("num_local_experts", "n_routed_experts"), "num_experts"),
    **{"moe_intermediate_size": "expert_hidden_dim", "n_shared_experts": "num_shared_experts"},
    **{key: key for key in ("num_experts_per_tok", "first_k_dense_replace")},
}
VISION_KEYS = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "image_size", "patch_size"
MERGING = {"mm_projector_id": "patch_merge", "spatial_merge_size": 2, "add_pre_mm_projector_layer_norm": True}


def params_of(config):
    text = config.get("text_config", config)
    rope = text.get("rope_parameters") or text
    params = {own: text[key] for key, own in KEYS.items() if key in text} | {"rope_theta": rope["rope_theta"]}
    params["tied_embeddings"] = config.get("tie_word_embeddings", False)
    if "num_experts_per_tok" in text:
        params["moe"] = {own: text[key] for key, own in EXPERT_KEYS.items() if key in text}
    if "factor" in rope:
        original = {"original_max_position_embeddings": rope["original_max_position_embeddings"]}
        # transformers' Mistral 4 scales its queries, and its Ministral 3 does not.
        params["yarn"] = original | {"factor": rope["factor"], "beta": 32, "alpha": 1, "apply_scale": "moe" in params}
        params["llama_4_scaling"] = original | {"beta": rope["llama_4_scaling_beta"]}
    if config.get("quantization_config", {}).get("quant_method") == "fp8":
        params["quantization"] = {"qformat_weight": "fp8_e4m3", "block_size_out": 128, "block_size_in": 128}
    if vision := config.get("vision_config"):
        params["vision_encoder"] = {key: vision[key] for key in VISION_KEYS if key in vision} | MERGING
        params["vision_encoder"]["adapter_bias"] = False
    return params


def paired(values, size):
    return values.reshape(-1, 2, size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)


def native(name, parent, encoding=None):
    return as_native(writable_copy(zoo_model(name, encoding), parent))


def as_native(folder):
    params, tensors = params_of(json.loads((folder / "config.json").read_bytes())), {}
    for stored, values in read_tensors(folder).items():
        own = reduce(lambda text, rule: re.sub(*rule, text), NAMES.items(), stored)
        # FP8's blocks are whole heads, so only its codes move.
        if re.fullmatch(r"layers.*\.w[qk]\.(weight|weight_scale)", own):
            values = paired(values, params.get("head_dim") or params["dim"] // params["n_heads"])
        elif re.fullmatch(r"vision_encoder.*\.w[qk]\.weight", own):
            values = paired(values, len(values) // params["vision_encoder"]["num_attention_heads"])
        if own.endswith("experts.gate_up_proj") or own.endswith("experts.w2"):
            for index, expert in enumerate(values):
                halves = zip(("w1", "w3"), np.split(expert, 2), strict=True) if "gate_up" in own else [("w2", expert)]
                tensors |= {f"{own.rpartition('.')[0]}.{index}.{role}.weight": half for role, half in halves}
        else:
            tensors[own] = values
    for path in (folder / "config.json", *folder.glob("model*.safetensors*"), *folder.glob("*processor_config.json")):
        path.unlink()
    write_tensors(folder / "consolidated.safetensors", tensors)
    (folder / "params.json").write_text(json.dumps(params))
    return folder


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("mistral", None),
        ("mistral", "nvfp4"),
        ("mistral", "fp8"),
        ("mixtral", None),
        ("mistral3", None),
        ("mistral4", None),
    ],
)
def test_it_has_the_logits_of_its_twin(name, encoding, tmp_path, out):
    folder = native(name, tmp_path, encoding)
    gguf_tools.convert(folder, out, sync=False)
    errors = {runtime.name: error_against_fixture(runtime, out, folder) for runtime in promised("b9222")}
    assert max(errors.values()) <= PASSING_NMSE, errors
    assert gguf_tools.verify(folder, out).faults == ()


def test_its_projector_is_that_of_its_twin(tmp_path, out):
    def projector(folder):
        gguf_tools.convert(folder, out, only_mmproj=True, sync=False)
        return {key: value for key, value in gguf_metadata(out).items() if key.startswith("clip.")}, gguf_values(out)

    twin = tower_model("mistral3")
    np.testing.assert_equal(projector(as_native(writable_copy(twin, tmp_path))), projector(twin))


def test_its_audio_tower_is_refused_by_name(tmp_path):
    folder = native("mistral", tmp_path)
    tensors = read_tensors(folder) | {"mm_whisper_embeddings.whisper_encoder.norm.weight": np.ones(8, np.float32)}
    write_tensors(folder / "consolidated.safetensors", tensors)
    with pytest.raises(gguf_tools.ConversionError, match="the audio tower of Mistral's own format"):
        gguf_tools.plan(folder, only_mmproj=True)


def test_without_apply_scale_queries_are_not_scaled(tmp_path):
    """As in vLLM, which Mistral names as the runtime of these files."""
    folder = native("mistral4", tmp_path)
    scaled, unscaled = (plan_of(folder, set={"yarn.apply_scale": each}).metadata for each in (True, False))
    factor = scaled["deepseek2.rope.scaling.factor"]
    assert scaled["deepseek2.rope.scaling.yarn_log_multiplier"] == pytest.approx(0.1)
    assert "deepseek2.rope.scaling.yarn_log_multiplier" not in unscaled
    assert unscaled["deepseek2.rope.scaling.attn_factor"] == pytest.approx(1 / (1 + 0.1 * math.log(factor)))


def test_beside_transformers_files_it_is_read_only_if_asked_for(tmp_path, out):
    folder = native("mistral", tmp_path)
    shutil.copytree(zoo_model("mistral"), folder, dirs_exist_ok=True)
    with edit_json(folder, "params.json") as params:
        params["rope_theta"] = 123
    assert plan_of(folder).metadata["llama.rope.freq_base"] == 1e6
    assert plan_of(folder / "consolidated.safetensors").metadata["llama.rope.freq_base"] == 123


def test_a_versioned_tokenizer_is_found(tmp_path):
    folder = native("mistral", tmp_path)
    (folder / "tokenizer.json").unlink()
    expected = plan_of(folder).metadata["tokenizer.ggml.tokens"]
    (folder / "tokenizer.model").rename(folder / "tokenizer.model.v3")
    assert plan_of(folder).metadata["tokenizer.ggml.tokens"] == expected


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"ada_rms_norm_t_cond": True}, "ada_rms_norm_t_cond is true, but its effect on the model is unknown"),
        ({"moe.use_load_balancing_bias": True}, "moe.use_load_balancing_bias is true"),
        ({"sliding_window": [None, 16]}, "sliding_window is 16"),
        ({"dim": 0}, "params.json: dim is 0"),
        ({"hidden_dim": None}, "Meta's own layout"),
        ({"quantization": {"qformat_weight": "int3"}}, "qformat_weight"),
    ],
)
def test_refusals(change, mention, tmp_path):
    with pytest.raises(gguf_tools.ConversionError, match=mention):
        gguf_tools.plan(native("mistral", tmp_path), set=change)
