import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import edit_json, edit_tensors
from tests.support.made import zoo_model
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, random_weights, restated, varied


def test_other_heads_in_windows_and_settings_that_show_at_short_range(tmp_path, out):
    heads = {"swa_num_attention_heads": 2, "swa_num_key_value_heads": 1, "swa_head_dim": 64, "d_rel": 8}
    limits = {"qk_l2_clip_threshold": 4.0, "rel_l2_clip_threshold": 1.0, "mlp_gate_softcap": 1.0, "mlp_up_softcap": 2.0}
    growth = {"log_scaling_n_floor": 8, "log_scaling_alpha": 0.5}
    assert_gives_its_reference(varied("inkling2_text", tmp_path, conv_kernel_size=3, **heads, **limits, **growth), out)


def test_the_wrapper_is_converted_without_its_tower_and_mtp_layers(tmp_path, out):
    folder = restated("inkling2_text", tmp_path, layer_types=None, local_layer_ids=[0, 1])
    with edit_json(folder) as config:
        text = {key: config.pop(key) for key in list(config)}
        config |= {"architectures": ["Inkling2ForConditionalGeneration"], "model_type": "inkling2", "text_config": text}
    others = random_weights("model.", **{"visual.norm": 8, "mtp.layers.0.norm": 256})
    with edit_tensors(folder) as tensors:
        tensors |= others
    report = assert_gives_its_reference(folder, out)
    assert {name for names in report.dropped.values() for name in names} == set(others)


def test_published_nvfp4_experts_state_their_global_scales_as_fractions(tmp_path, out):
    folder = writable_copy(zoo_model("inkling2_text", "nvfp4"), tmp_path)
    with edit_tensors(folder) as tensors:
        for stack in [name for name in tensors if name.endswith(("w13_weight", "w2_weight"))]:
            tensors[f"{stack}_amax"] = tensors.pop(f"{stack}_scale_2") * np.float32(1536)
            tensors[f"{stack}_outer_scale_denominator"] = np.array([1536], np.float32)
            del tensors[stack.replace("weight", "input_scale")]
    report = gguf_tools.convert(folder, out, sync=False)
    assert {tensor.type for tensor in report.tensors if tensor.name.endswith("_exps.weight")} == {"NVFP4"}
    assert error_against_fixture(need("0.3.38"), out, folder) <= PASSING_NMSE
    assert gguf_tools.verify(folder, out).faults == ()


@pytest.mark.parametrize(
    "changes",
    [
        {"hidden_act": "gelu"},
        {"scoring_func": "softmax"},
        {"n_shared_experts": 1},
        {"q_bias": True},
        {"log_scaling_alpha": -1},
        {"unpadded_vocab_size": 321},
        {"layer_types": ["hybrid"]},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("inkling2_text", *changes, changes)
