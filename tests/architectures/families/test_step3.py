import numpy as np
import pytest

from tests.support.files import edit_json, edit_tensors
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, restated, varied

FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3 = {"rope_type": "llama3", "factor": 2.0, "low_freq_factor": 1.0, "high_freq_factor": 32.0}
# Only transformers writes these.
UNPUBLISHED = {
    *("mlp_layer_types", "n_routed_experts", "num_experts_per_tok", "num_key_value_heads"),
    *("num_sliding_attention_heads", "per_layer_config", "query_pre_attn_scalar"),
}
FLASH = {
    "model_type": "step3p5",
    "vocab_size": 128896,
    "hidden_size": 4096,
    "intermediate_size": 11264,
    "num_hidden_layers": 45,
    "num_nextn_predict_layers": 3,
    "num_attention_heads": 64,
    "num_attention_groups": 8,
    "attention_other_setting": {"attention_type": SLIDING, "num_attention_heads": 96, "num_attention_groups": 8},
    "layer_types": [FULL, SLIDING, SLIDING, SLIDING] * 12,
    "sliding_window": 512,
    "max_position_embeddings": 262144,
    "rope_theta": [5e6, 1e4, 1e4, 1e4] * 12,
    "partial_rotary_factors": [0.5, 1.0, 1.0, 1.0] * 12,
    "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 131072},
    "yarn_only_types": [FULL],
    "use_rope_layers": [],
    "moe_layers_enum": ",".join(map(str, range(3, 45))),
    "moe_num_experts": 288,
    "moe_top_k": 8,
    "moe_intermediate_size": 1280,
    "moe_router_scaling_factor": 3.0,
    "swiglu_limits": [0.0] * 43 + [7, 7, 0.0, 0.0, 0.0],
    "swiglu_limits_shared": [0.0] * 44 + [16, 0.0, 0.0, 0.0],
}


def test_step_3_5_is_the_language_model_of_3_7(tmp_path, out):
    scaling = LLAMA3 | {"original_max_position_embeddings": 64}
    folder = varied("step3p7", tmp_path, rope_scaling=scaling, yarn_only_types=[FULL])
    with edit_json(folder) as config:
        text = {key: value for key, value in config["text_config"].items() if key not in UNPUBLISHED}
        config.clear()
        config |= text | {"architectures": ["Step3p5ForCausalLM"]}
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.startswith(("vision_model.", "vit_"))]:
            del tensors[name]
    assert_gives_its_reference(folder, out)


def test_the_layout_of_transformers(tmp_path, out):
    ropes = {FULL: {"rope_theta": 5e6, "partial_rotary_factor": 0.5}, SLIDING: {"rope_theta": 1e4}}
    published = "rope_theta", "partial_rotary_factors", "attention_other_setting", "moe_layers_enum", "moe_num_experts"
    folder = restated("step3p7", tmp_path, rope_parameters=ropes, **dict.fromkeys(published))
    with edit_tensors(folder) as tensors:
        for layer in "model.layers.1", "model.layers.2":
            gate, up, down = (tensors.pop(f"{layer}.moe.{role}_proj.weight") for role in ("gate", "up", "down"))
            tensors[f"{layer}.mlp.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
            tensors[f"{layer}.mlp.experts.down_proj"] = down
            tensors[f"{layer}.mlp.gate.e_score_correction_bias"] = tensors.pop(f"{layer}.moe.router_bias")
        for name in list(tensors):
            saved = name.replace(".moe.", ".mlp.").replace(".share_expert.", ".mlp.shared_experts.")
            tensors[saved.replace("model.", "model.language_model.") if name[0] == "m" else saved] = tensors.pop(name)
    assert_gives_its_reference(folder, out)


def test_flash_at_full_size(tmp_path):
    keys, billions = planned_at_full_size(FLASH, tmp_path)
    assert billions == pytest.approx(197, rel=0.02)
    assert keys["attention.head_count"] == ([64, 96, 96, 96] * 12)[: keys["block_count"]]
    assert keys["swiglu_clamp_exp"] == FLASH["swiglu_limits"][: keys["block_count"]]
    assert (keys["rope.freq_base"], keys["rope.freq_base_swa"], keys["rope.dimension_count"]) == (5e6, 1e4, 128)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("moe_router_activation", {"moe_router_activation": "softmax"}),
        ("use_head_wise_attn_gate", {"use_head_wise_attn_gate": False}),
        ("query_pre_attn_scalar", {"query_pre_attn_scalar": 20}),
        ("head_dim", {"attention_other_setting": {"head_dim": 32}}),
        ("yarn_only_types", {"rope_scaling": LLAMA3, "yarn_only_types": [FULL, SLIDING]}),
        ("rope_theta", {"num_hidden_layers": 3, "rope_theta": [1e4, 1e4, 2e4]}),
        ("layer_types", {"layer_types": [SLIDING, SLIDING]}),
        ("swiglu_limits", {"swiglu_limits": [0, -1]}),
        ("moe_layers_enum", {"moe_layers_enum": "1-2"}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("step3p5", key, settings)
