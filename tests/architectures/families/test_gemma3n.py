import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_values
from tests.support.made import zoo_model
from tests.support.runtimes import error_against_fixture, promised
from tests.support.variants import assert_refused
from tests.zoo.table import MODELS

TOWERS = {"model.vision_tower.a", "model.embed_vision.a", "model.audio_tower.a", "model.embed_audio.a"}
TEXT_TOKENS = 496


@pytest.fixture
def folder(tmp_path):
    return writable_copy(zoo_model("gemma3n_text"), tmp_path)


def assert_right(folder, out):
    report = gguf_tools.convert(folder, out, outtype="f32", sync=False)
    for runtime in promised("portable"):
        assert error_against_fixture(runtime, out, folder) <= MODELS["gemma3n_text"].f32_nmse, runtime.name
    assert gguf_tools.verify(folder, out).faults == ()
    return report


def test_as_published(folder, out):
    """In its wrapper, with transformers 4's ropes, and with tokens that have no per-layer embeddings."""
    with edit_tensors(folder) as tensors:
        tensors["model.embed_tokens_per_layer.weight"] = tensors["model.embed_tokens_per_layer.weight"][:TEXT_TOKENS]
        tensors |= {name.replace("model.", "model.language_model.", 1): tensors.pop(name) for name in list(tensors)}
        tensors |= dict.fromkeys(TOWERS, np.ones(8, np.float32))
    with edit_json(folder) as config:
        text = {key: config.pop(key) for key in list(config)}
        del text["rope_parameters"], text["tie_word_embeddings"]
        text |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "vocab_size_per_layer_input": TEXT_TOKENS}
        text["intermediate_size"] = [MODELS["gemma3n_text"].config["intermediate_size"]] * 25
        config |= {"architectures": ["Gemma3nForConditionalGeneration"], "model_type": "gemma3n", "text_config": text}
    assert {name for names in assert_right(folder, out).dropped.values() for name in names} == TOWERS
    assert not gguf_values(out)["per_layer_token_embd.weight"][TEXT_TOKENS:].any()

    types = {tensor.name: tensor.type for tensor in gguf_tools.convert(folder, out, sync=False).tensors}
    assert (types["per_layer_token_embd.weight"], types["blk.0.altup_predict_coef.weight"]) == ("BF16", "F32")
    assert gguf_tools.verify(folder, out).faults == ()


def test_without_the_keys_and_values_that_nothing_reads(folder, out):
    with edit_tensors(folder) as tensors:
        for layer in range(20, 25):
            for module in "k_proj", "v_proj", "k_norm":
                del tensors[f"model.layers.{layer}.self_attn.{module}.weight"]
    assert_right(folder, out)


@pytest.mark.parametrize(
    "changes",
    [
        {"altup_num_inputs": 2},
        {"altup_active_idx": 1},
        {"altup_correct_scale": False},
        {"laurel_rank": 32},
        {"hidden_size_per_layer_input": 64},
        {"num_kv_shared_layers": 10},
        {"final_logit_softcapping": 50.0},
        {"final_logit_softcapping": None},
        {"activation_sparsity_pattern": [0.0] * 25},
        {"intermediate_size": [64] * 20 + [128] * 5},
        {"layer_types": ["sliding_attention"] * 24 + ["full_attention"]},
        {"vocab_size_per_layer_input": 100},
    ],
    ids=str,
)
def test_what_llama_cpp_takes_for_granted_is_not_changed(changes):
    assert_refused("gemma3n", *changes, changes)
