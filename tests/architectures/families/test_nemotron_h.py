import numpy as np
import pytest

from tests.support.files import edit_json, edit_tensors
from tests.support.hybrids import NEMOTRON, NEMOTRON_MOE, assert_right_on_every_build, build
from tests.support.variants import assert_refused

DENSE = NEMOTRON | {"hybrid_override_pattern": "M-M*-"}
OLD_TYPES = ["mamba", "moe", "mamba", "attention", "moe"]

VARIANTS = {
    "dense": (DENSE, {}),
    "dense, as first published": (
        DENSE | {"head_dim": 128},
        {"layers_block_type": None, "hybrid_override_pattern": "M-M*-", "head_dim": None, "attention_head_dim": 128},
    ),
    "dense, biases moved": (DENSE | {"mlp_bias": True, "use_conv_bias": False, "layer_norm_epsilon": 0.1}, {}),
    "older names of the mixer's keys": (
        DENSE | {"n_groups": 4, "conv_kernel": 3},
        {"n_groups": None, "conv_kernel": None, "mamba_n_groups": 4, "mamba_d_conv": 3},
    ),
    "Nano": (NEMOTRON_MOE, {"time_step_limit": [0.0, float("inf")]}),
    "Super, whose MTP layer is gone": (NEMOTRON_MOE | {"moe_latent_size": 24, "num_nextn_predict_layers": 1}, {}),
    "Ultra": (
        NEMOTRON_MOE | {"moe_latent_size": 24},
        {"layers_block_type": OLD_TYPES, "time_step_limit": [0.0, 1e38]},
    ),
    "weights as they come": (NEMOTRON_MOE | {"norm_topk_prob": False}, {}),
    "groups": (NEMOTRON_MOE | {"n_group": 4, "topk_group": 2}, {}),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(variant, tmp_path, out):
    assert_right_on_every_build(build(tmp_path / "model", "nemotron_h", *VARIANTS[variant]), tmp_path / "model", out)


def test_other_spellings_of_the_backbone_and_the_embedding(tmp_path, out):
    folder = tmp_path / "model"
    model = build(folder, "nemotron_h", DENSE)
    with edit_tensors(folder) as tensors:
        tensors["backbone.embedding.weight"] = tensors.pop("backbone.embeddings.weight")
        tensors |= {name.replace("backbone.", "model."): tensors.pop(name) for name in list(tensors)}
    assert_right_on_every_build(model, folder, out)


def test_the_language_model_is_taken_from_its_wrapper(tmp_path, out):
    folder, towers = tmp_path / "model", {"mlp1.0.weight", "sound_projection.norm.weight"}
    model = build(folder, "nemotron_h", NEMOTRON_MOE)
    with edit_tensors(folder) as tensors:
        tensors |= {f"language_model.{name}": tensors.pop(name) for name in list(tensors)}
        tensors |= dict.fromkeys(towers, np.ones(8, np.float32))
    with edit_json(folder) as config:
        text = {key: config.pop(key) for key in list(config)}
        config |= {"architectures": ["NemotronH_Omni_Reasoning_V3"], "llm_config": text}
    assert {name for (name,) in assert_right_on_every_build(model, folder, out).dropped.values()} == towers


@pytest.mark.parametrize(
    "changes",
    [
        {"hybrid_override_pattern": "M-M*E"},
        {"hybrid_override_pattern": "MEM*X"},
        {"hybrid_override_pattern": ""},
        {"hybrid_override_pattern": "*E"},
        {"layers_block_type": ["mamba", "sliding_attention"]},
        {"mlp_hidden_act": "silu"},
        {"mamba_hidden_act": "gelu"},
        {"mlp_bias": True},
        {"use_bias": True},
        {"mamba_proj_bias": True},
        {"attention_bias": True},
        {"time_step_limit": [0.0, 0.1]},
        {"time_step_limit": [0.001, 1e308]},
        {"n_groups": 3},
        {"ssm_state_size": 48},
        {"sliding_window": 16},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("Nemotron-H MoE", *changes, changes)
