import pytest

import gguf_tools
from tests.support.corpus import fixture
from tests.support.files import edit_tensors, gguf_metadata
from tests.support.hybrids import (
    QWEN,
    QWEN_MOE,
    assert_right_on_every_build,
    build,
    effective_values,
    stored_values,
)
from tests.support.runtimes import nmse
from tests.support.variants import assert_refused, build_wrapped

ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
PUBLISHED_ROPE = ROPE | {"rope_theta": 1e7, "mrope_interleaved": True, "mrope_section": [11, 11, 10]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}

VARIANTS = {
    "as published": (
        "qwen3_5_text",
        QWEN | {"head_dim": 256, "rope_parameters": PUBLISHED_ROPE},
        {"output_gate_type": "swish"},
    ),
    "tied, one value head a key head": (
        "qwen3_5_text",
        QWEN | {"tie_word_embeddings": True, "linear_num_value_heads": 2},
        {},
    ),
    "yarn": ("qwen3_5_text", QWEN | {"head_dim": 256, "rope_parameters": PUBLISHED_ROPE | YARN}, {}),
    "interval alone": (
        "qwen3_5_text",
        QWEN | {"full_attention_interval": 3},
        {"layer_types": None, "full_attention_interval": 3},
    ),
    "types over interval": ("qwen3_5_text", QWEN | {"full_attention_interval": 2}, {"full_attention_interval": 4}),
    "other kernel and rotation": (
        "qwen3_5_text",
        QWEN | {"linear_conv_kernel_dim": 3, "rope_parameters": ROPE | {"partial_rotary_factor": 0.5}},
        {},
    ),
    "experts": ("qwen3_5_moe_text", QWEN_MOE, {}),
    "next": ("qwen3_next", QWEN_MOE, {}),
    "next, interval 2": ("qwen3_next", QWEN_MOE | {"full_attention_interval": 2}, {}),
    "next, yarn as its card spells it": (
        "qwen3_next",
        QWEN_MOE,
        {"rope_parameters": None, "layer_types": None, "rope_theta": 5e3, "rope_scaling": YARN},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(variant, tmp_path, out):
    assert_right_on_every_build(build(tmp_path / "model", *VARIANTS[variant]), tmp_path / "model", out)


def test_sections_that_llama_cpp_would_leave_unrotated_are_evened_out(tmp_path, out):
    model = build(
        tmp_path / "model",
        "qwen3_5_text",
        QWEN | {"head_dim": 64, "rope_parameters": ROPE | {"mrope_section": [6, 1, 1]}},
    )
    report = assert_right_on_every_build(model, tmp_path / "model", out)
    assert any("mrope_section" in warning for warning in report.warnings)


def test_an_epsilon_that_reaches_linear_attention_is_pointed_out(tmp_path, out):
    build(tmp_path / "model", "qwen3_5_text", QWEN | {"rms_norm_eps": 0.01})
    assert any(
        "rms_norm_eps" in warning for warning in gguf_tools.convert(tmp_path / "model", out, sync=False).warnings
    )


@pytest.mark.parametrize("misfiled", [False, True])
def test_the_language_model_is_taken_from_its_wrapper(misfiled, tmp_path, out):
    folder, text = tmp_path / "model", QWEN | {"rope_parameters": PUBLISHED_ROPE}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    model = build_wrapped(folder, "qwen3_5", text, vision | {"num_position_embeddings": 4}, tie_word_embeddings=True)
    with edit_tensors(folder) as tensors:
        for name in list(tensors) if misfiled else ():
            repeats = "language_model." * (1 if "visual" in name else 2)
            tensors[name.replace("model.", f"model.{repeats}", 1)] = tensors.pop(name)
    ((reason, names),) = assert_right_on_every_build(model, folder, out).dropped.items()
    assert "vision tower" in reason
    assert "--mmproj" in reason
    assert set(names) == {name for name in tensors if ".visual." in name}
    assert gguf_metadata(out)["qwen35.rope.dimension_sections"] == [11, 11, 10, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden_act": "gelu"},
        {"attention_bias": True},
        {"attn_output_gate": False},
        {"output_gate_type": "sigmoid"},
        {"norm_topk_prob": False},
        {"decoder_sparse_step": 2},
        {"mlp_only_layers": [0]},
        {"linear_value_head_dim": 32},
        {"linear_num_value_heads": 5},
        {"layer_types": ["linear_attention"] * 4},
        {"layer_types": ["full_attention"] * 4},
        {"layer_types": ["linear_attention", "full_attention"]},
        {"layer_types": ["linear_attention", "full_attention", "full_attention", "linear_attention"]},
        {"layer_types": ["sliding_attention", "full_attention"] * 2},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("qwen3_5_moe", *changes, changes)


@pytest.mark.parametrize("target", ["b9222", "portable"])
@pytest.mark.parametrize("name", ["qwen3_5-modelopt-nvfp4", "qwen3_5_moe-ct-nvfp4", "qwen3_next-modelopt-nvfp4"])
def test_keys_have_their_scale_though_a_norm_hides_it(name, target, out):
    gguf_tools.convert(fixture(name), out, target=target, sync=False)
    written, stored = effective_values(out), stored_values(fixture(name))
    (keys,) = (key for key in stored if key.endswith("k_proj.weight") and key.startswith("model."))
    assert nmse(written[f"blk.{keys.split('.')[-4]}.attn_k.weight"], stored[keys]) < 1e-4
