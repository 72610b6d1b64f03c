import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import ConversionError
from tests.support.files import edit_json, edit_tensors, gguf_metadata, gguf_tensors
from tests.support.models import build_model
from tests.support.variants import assert_exact, assert_exact_on_latest, assert_refused, build_wrapped, cases

WINDOWS = {"num_hidden_layers": 4, "sliding_window": 8}
MIXTURE = WINDOWS | {"head_dim": 16, "num_experts": 4}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def test_command_r_plus_has_a_norm_for_each_head(tmp_path, out):
    model = build_model(tmp_path, "cohere", num_hidden_layers=64, use_qk_norm=True)
    for layer in model.model.layers:  # quiet, as it is deep
        layer.self_attn.o_proj.weight.data *= 0.05
        layer.mlp.down_proj.weight.data *= 0.05
    model.save_pretrained(tmp_path)
    assert_exact(model, tmp_path, out)


@cases(
    period={"layer_types": ["sliding_attention", "full_attention"] * 2},
    linear={"rope_parameters": {"rope_type": "linear", "rope_theta": 5e4, "factor": 4.0}},
)
def test_command_a(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "cohere2", **WINDOWS, **settings), tmp_path, out)


def test_command_a_vision(tmp_path, out):
    text = WINDOWS | {"model_type": "cohere2", "logit_scale": 1.0}  # transformers' wrapper passes over any other
    assert_exact(build_wrapped(tmp_path, "cohere2_vision", text, TOWER, alignment_intermediate_size=16), tmp_path, out)


@cases(
    softmax={"num_shared_experts": 2, "norm_topk_prob": False},
    summed={"num_shared_experts": 1, "shared_expert_combination_strategy": "sum", "expert_selection_fn": "sigmoid"},
    sliding_prefix={"first_k_dense_replace": 1, "prefix_dense_sliding_window_pattern": 2},
)
def test_mixtures(settings, tmp_path, out):
    assert_exact_on_latest(build_model(tmp_path, "cohere2_moe", **MIXTURE, **settings), tmp_path, out)


def test_the_mtp_layer_is_kept(tmp_path, out):
    model = build_model(tmp_path, "cohere2_moe", **MIXTURE)
    with edit_tensors(tmp_path) as tensors:
        tensors |= {name.replace("layers.3.", "layers.4."): values for name, values in tensors.items()}
        for name in "enorm", "hnorm", "shared_head.norm":
            tensors[f"model.layers.4.{name}.weight"] = np.ones(64, np.float32)
        tensors["model.layers.4.eh_proj.weight"] = np.ones((64, 128), np.float32)
    with edit_json(tmp_path) as config:
        config["num_nextn_predict_layers"] = 1
    assert_exact_on_latest(model, tmp_path, out)
    assert gguf_metadata(out)["cohere2moe.block_count"] == 5
    assert "blk.4.nextn.eh_proj.weight" in gguf_tensors(out)


def test_only_biases_of_zero_are_left_out(tmp_path):
    build_model(tmp_path, "cohere2", **WINDOWS)
    with edit_tensors(tmp_path) as tensors:
        tensors["model.layers.0.mlp.down_proj.bias"] = np.zeros(64, np.float32)
    assert "biases of zero" in str(gguf_tools.plan(tmp_path).dropped)
    with edit_tensors(tmp_path) as tensors:
        tensors["model.layers.0.mlp.down_proj.bias"][3] = 1
    with pytest.raises(ConversionError, match=r"down_proj\.bias: has no place"):
        gguf_tools.plan(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("cohere", "use_qk_norm", {"use_qk_norm": True}),
        ("cohere", "use_qk_norm", {"num_hidden_layers": 64}),
        ("cohere2", "rotary_pct", {"rotary_pct": 0.5}),
        ("cohere2_moe", "mlp_layer_types", {"mlp_layer_types": ["sparse", "dense"]}),
        ("cohere2_moe", "expert_selection_fn", {"expert_selection_fn": "relu"}),
        (
            "cohere2_moe",
            "prefix_dense_sliding_window_pattern",
            {"prefix_dense_sliding_window_pattern": 2, "layer_types": ["full_attention", "sliding_attention"]},
        ),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
