"""The language models of Qwen's vision and speech models. The zoo has the usual model of each."""

from dataclasses import replace

import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_json, edit_tensors, gguf_metadata, gguf_tensors
from tests.support.made import zoo_model
from tests.support.runtimes import need
from tests.support.variants import assert_refused, yarn
from tests.support.zoo_variants import assert_gives_its_reference, moved, planned_at_full_size, restated, varied
from tests.zoo.make import make
from tests.zoo.table import MODELS

INTERLEAVED = {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True}
QWEN3 = {
    "vocab_size": 151936,
    "num_attention_heads": 32,
    "head_dim": 128,
    "max_position_embeddings": 262144,
    "rope_theta": 5000000,
    "rope_scaling": INTERLEAVED,
}
QWEN3_KEYS = {
    "context_length": 262144,
    "attention.key_length": 128,
    "rope.freq_base": 5e6,
    "rope.dimension_sections": [24, 20, 20, 0],
    "n_deepstack_layers": 3,
}


def wrapped(model_type, **text):
    return {
        "model_type": model_type,
        "text_config": QWEN3 | text,
        "vision_config": {"deepstack_visual_indexes": [8, 16, 24]},
        "tie_word_embeddings": False,
    }


PUBLISHED = {
    "Qwen2.5-VL-7B": (
        {
            "model_type": "qwen2_5_vl",
            "vocab_size": 152064,
            "hidden_size": 3584,
            "intermediate_size": 18944,
            "num_hidden_layers": 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "max_position_embeddings": 128000,
            "max_window_layers": 28,
            "sliding_window": 32768,
            "use_sliding_window": False,
            "rms_norm_eps": 1e-6,
            "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        },
        {"context_length": 128000, "rope.freq_base": 1e6, "rope.dimension_sections": [16, 24, 24, 0]},
        7.6,
    ),
    "Qwen3-VL-8B": (
        wrapped("qwen3_vl", hidden_size=4096, intermediate_size=12288, num_hidden_layers=36, num_key_value_heads=8),
        QWEN3_KEYS | {"block_count": 36, "feed_forward_length": 12288},
        8.2,
    ),
    "Qwen3-VL-30B-A3B": (
        wrapped(
            "qwen3_vl_moe",
            hidden_size=2048,
            intermediate_size=6144,
            moe_intermediate_size=768,
            num_hidden_layers=48,
            num_key_value_heads=4,
            num_experts=128,
            num_experts_per_tok=8,
        ),
        QWEN3_KEYS | {"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768},
        30.5,
    ),
}


@pytest.mark.parametrize(("config", "expected", "billions"), PUBLISHED.values(), ids=PUBLISHED)
def test_published_configs(config, expected, billions, tmp_path):
    keys, size = planned_at_full_size(config, tmp_path)
    assert {key: keys[key] for key in expected} == expected
    assert size == pytest.approx(billions, rel=0.01)


@pytest.mark.parametrize(
    ("name", "sections"), [("qwen2_5_vl", {"mrope_section": [8, 12, 12]}), ("qwen3_vl", INTERLEAVED)]
)
def test_yarn_as_the_model_cards_add_it(name, sections, tmp_path, out):
    assert_gives_its_reference(varied(name, tmp_path, rope_scaling=sections | yarn(rope_theta=5e6)), out)


def test_the_user_hears_that_the_epsilon_is_not_read(tmp_path, out):
    report = gguf_tools.convert(zoo_model("qwen2_5_vl"), out, outtype="f32", sync=False)
    assert any("epsilon for 0" in warning for warning in report.warnings)
    other = gguf_tools.convert(
        zoo_model("qwen2_5_vl"), tmp_path / "other.gguf", outtype="f32", set={"rms_norm_eps": 1e-7}, sync=False
    )
    assert np.array_equal(*(need("0.3.38").logits(path, range(8)) for path in (out, other.output)))


@pytest.mark.parametrize("width", [128, 256], ids=["square gate and up", "square down"])
def test_fused_experts_may_lie_either_way_round(width, tmp_path, out):
    """transformers never turns a square stack, so the reference comes from its own layout."""
    folder, row = tmp_path / "model", MODELS["qwen3_vl_moe"]
    make("square", folder, model=replace(row, config=row.config | {"moe_intermediate_size": width}, stored=dict))
    assert_gives_its_reference(folder, out)
    with edit_tensors(folder) as tensors:
        tensors |= {name: stack.swapaxes(1, 2).copy() for name, stack in tensors.items() if ".experts." in name}
    assert_gives_its_reference(folder, tmp_path / "turned.gguf")


def test_a_tie_that_transformers_writes_and_does_not_follow(tmp_path, out):
    report = assert_gives_its_reference(restated("qwen3_vl_moe", tmp_path, tie_word_embeddings=True), out)
    assert "output.weight" in gguf_tensors(out)
    assert not any("ties the head" in warning for warning in report.warnings)


def test_sections_that_would_stop_fast_frequencies_are_evened_out(tmp_path, out):
    folder = restated("qwen3_vl", tmp_path, rope_scaling=INTERLEAVED | {"mrope_section": [48, 8, 8]})
    report = assert_gives_its_reference(folder, out)
    assert gguf_metadata(out)["qwen3vl.rope.dimension_sections"] == [22, 21, 21, 0]
    assert any("evened out" in warning for warning in report.warnings)


def test_speech_model_as_first_published(tmp_path, out):
    folder = restated("qwen3_asr", tmp_path)
    with edit_json(folder) as config:
        config["thinker_config"] = {key: config.pop(key) for key in ("text_config", "audio_config")}
    with edit_tensors(folder) as tensors:
        thinker = moved(tensors, "model.language_model.", "thinker.model.")
        thinker |= moved(tensors, "model.audio_tower.", "thinker.audio_tower.")
        tensors.clear()
        tensors |= thinker | {"thinker.lm_head.weight": thinker["thinker.model.embed_tokens.weight"]}
    assert_gives_its_reference(folder, out)
    assert "output.weight" not in gguf_tensors(out)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("qwen2_vl", "rms_norm_eps", {"rms_norm_eps": 1e-3}),
        ("qwen2_vl", "mrope_section", {"rope_parameters": {"mrope_section": [8, 8, 8]}}),
        ("qwen2_vl", "sliding_window", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}),
        ("qwen3_vl", "mrope_section", {"rope_parameters": {"mrope_section": [32, 0, 0]}}),
        ("qwen3_vl", "attention_bias", {"attention_bias": True}),
        ("qwen3_vl", "deepstack_visual_indexes", {"vision_config": {"deepstack_visual_indexes": [0] * 10_000}}),
        ("qwen3_vl_moe", "decoder_sparse_step", {"decoder_sparse_step": 2}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
