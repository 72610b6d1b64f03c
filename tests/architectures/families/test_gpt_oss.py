import pytest

import gguf_tools
from tests.support.corpus import fixture
from tests.support.files import gguf_metadata, gguf_tensors
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
    yarn,
)

SHAPE = {"num_local_experts": 6, "num_experts_per_tok": 3, "head_dim": 32, "sliding_window": 8, "num_hidden_layers": 3}


@cases(
    unscaled={"rope_parameters": {"rope_type": "default"}},
    yarn={"rope_parameters": yarn()},
    tied={"rope_parameters": yarn(), "tie_word_embeddings": True},
)
def test_gpt_oss(settings, tmp_path, out):
    report = assert_exact(build_model(tmp_path, "gpt_oss", **SHAPE, **settings), tmp_path, out)
    assert not any("YaRN" in warning for warning in report.warnings)


def test_the_published_yarn_differs_only_in_its_truncation_and_the_user_is_told(tmp_path, out):
    rope = {"rope_theta": 1.5e5, "factor": 32.0, "original_max_position_embeddings": 4096}
    truncated = build_model(tmp_path, "gpt_oss", **SHAPE, rope_parameters=yarn(**rope))
    build_model(tmp_path, "gpt_oss", **SHAPE)
    report = assert_exact(truncated, tmp_path, out)
    assert any("YaRN without truncation" in warning for warning in report.warnings)
    assert gguf_metadata(out)["gpt-oss.rope.scaling.yarn_truncate"] is False


def test_mxfp4_experts_keep_their_codes(out):
    gguf_tools.convert(fixture("gpt_oss-mxfp4"), out, sync=False)
    experts = [tensor for name, tensor in gguf_tensors(out).items() if name.endswith("_exps.weight")]
    assert [tensor.tensor_type.name for tensor in experts] == ["MXFP4"] * 6


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention_bias", False),
        ("layer_types", ["full_attention", "sliding_attention"]),
        ("sliding_window", None),
        ("swiglu_alpha", 1.0),
        ("swiglu_limit", 10.0),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("gpt_oss", key, {key: value})
