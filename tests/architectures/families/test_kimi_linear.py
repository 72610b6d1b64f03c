import numpy as np
import pytest

from tests.support.files import edit_tensors
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, restated


def test_the_published_config_counts_its_layers_from_one(tmp_path, out):
    unpublished = "layer_types", "mlp_layer_types", "linear_head_dim", "linear_num_heads", "linear_conv_kernel_dim"
    assert_gives_its_reference(restated("kimi_linear", tmp_path, head_dim=72, **dict.fromkeys(unpublished)), out)


def test_the_layout_of_a_model_in_transformers(tmp_path, out):
    folder = restated("kimi_linear", tmp_path, linear_attn_config=None)
    with edit_tensors(folder) as tensors:
        for mixer in "model.layers.0.self_attn.", "model.layers.1.self_attn.":
            tensors[f"{mixer}conv1d.weight"] = np.concatenate(
                [tensors.pop(f"{mixer}{of}_conv1d.weight") for of in "qkv"]
            )
            tensors[f"{mixer}A_log"] = tensors[f"{mixer}A_log"].ravel()
            for name in "A_log", "dt_bias", "f_a_proj.weight", "f_b_proj.weight":
                tensors[f"{mixer}forget_gate.{name}"] = tensors.pop(mixer + name)
    assert_gives_its_reference(folder, out)


@pytest.mark.parametrize(
    "changes",
    [
        {"mla_use_nope": False},
        {"q_lora_rank": 256},
        {"moe_renormalize": False},
        {"moe_router_activation_func": "softmax"},
        {"linear_num_heads": 2},
        {"layer_types": ["full_attention"] * 2},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("kimi_linear", *changes, changes)
