import pytest

from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
    yarn,
)


@cases(plain={"rms_norm_eps": 0.01}, tied={"tie_word_embeddings": True}, yarn={"rope_parameters": yarn()})
def test_olmo2(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "olmo2", **settings), tmp_path, out)


@pytest.mark.parametrize(
    ("key", "value"), [("attention_bias", True), ("head_dim", 32), ("hidden_act", "gelu"), ("sliding_window", 4096)]
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("olmo2", key, {key: value})
