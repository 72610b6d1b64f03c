import pytest

import gguf_tools
from gguf_tools.errors import ConversionError
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_json, edit_tensors, gguf_metadata
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
)

ORIGINAL = 512  # the judge's context for short texts


def longrope(count=8, **changes):
    factors = {"short_factor": [1 + i / 8 for i in range(count)], "long_factor": [1.0 + i for i in range(count)]}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors, **changes}
    return {"max_position_embeddings": 8192, "original_max_position_embeddings": ORIGINAL, "rope_parameters": rope}


@cases(phi4={}, all_kv_heads={"num_key_value_heads": 4}, idle_window={"sliding_window": 262144})
def test_without_scaling(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "phi3", **settings), tmp_path, out)


@pytest.mark.parametrize("length", [48, ORIGINAL + 8], ids=["short", "long"])
@cases(
    phi3=longrope(),
    phi4_mini=longrope(6, partial_rotary_factor=0.75) | {"tie_word_embeddings": True},
    factor=longrope(factor=2.0),
    attention_factor=longrope(attention_factor=1.5),
)
def test_longrope(settings, length, tmp_path, out):
    assert_exact(build_model(tmp_path, "phi3", **settings), tmp_path, out, length)


@pytest.mark.parametrize("name", ["su", "yarn"])
def test_early_names_of_longrope(name, tmp_path, out):
    model = build_model(tmp_path, "phi3", **longrope())
    with edit_json(tmp_path) as config:
        rope = config.pop("rope_parameters")
        config["rope_scaling"] = {"type": name, **{key: rope[key] for key in ("short_factor", "long_factor")}}
    assert_exact(model, tmp_path, out)


def test_phi3_mini_4k_gets_the_context_of_its_window(tmp_path, out):
    model = build_model(tmp_path, "phi3", max_position_embeddings=4096, sliding_window=2047)
    assert_exact(model, tmp_path, out)
    assert gguf_metadata(out)["phi3.context_length"] == 2047


def test_multimodal_leaves_out_its_towers_and_their_adapters():
    dropped = gguf_tools.plan(fixture("phi4_multimodal-bf16")).dropped
    for word, part in ("vision tower", "image_embed"), ("audio tower", "audio_embed"), ("LoRA", "lora_"):
        [names] = (names for reason, names in dropped.items() if word in reason)
        assert all(part in name for name in names)


def test_multimodal_with_another_adapter_is_refused(tmp_path):
    folder = writable_copy(fixture("phi4_multimodal-bf16"), tmp_path)
    with edit_tensors(folder) as tensors:
        name = "model.layers.0.mlp.down_proj.lora_A.{}.weight"
        tensors[name.format("default")] = tensors[name.format("speech")]
    with pytest.raises(ConversionError, match="belongs to a LoRA adapter"):
        gguf_tools.plan(folder)


def test_multimodal_as_transformers_has_it(tmp_path, out):
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    audio = {"num_blocks": 1, "ext_pw_out_channel": 16, "depthwise_separable_out_channel": 16, "nemo_conv_channels": 16}
    towers = {"vision_config": tower | {"num_hidden_layers": 2}, "audio_config": tower | audio}
    assert_exact(build_model(tmp_path, "phi4_multimodal", **towers, **longrope()), tmp_path, out)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("head_dim", {"head_dim": 32}),
        ("hidden_act", {"hidden_act": "gelu"}),
        ("lm_head_bias", {"lm_head_bias": True}),
        ("sliding_window", {"sliding_window": 16}),
        ("short_mscale", longrope(32, short_mscale=1.2)),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("phi3", key, settings)
