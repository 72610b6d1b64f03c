import pytest

from tests.support.files import edit_json
from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    build_wrapped,
    cases,
    yarn,
)

VISION = {
    "model_type": "pixtral",
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "head_dim": 8,
}
ROPE = yarn(original_max_position_embeddings=16, mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)


@cases(
    published=ROPE,
    other_betas=ROPE | {"beta_slow": 0.1},
    other_gain=ROPE | {"mscale_all_dim": 0.0},
    no_temperature=ROPE | {"llama_4_scaling_beta": 0.0},
)
def test_ministral3(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "ministral3", head_dim=32, rope_parameters=dict(settings)), tmp_path, out)


def test_ministral3_has_yarn_unless_told_otherwise(tmp_path, out):
    model = build_model(tmp_path, "ministral3")
    with edit_json(tmp_path) as config:
        del config["rope_parameters"]
    assert_exact(model, tmp_path, out, 300)


@pytest.mark.parametrize("tied", [True, False])
@cases(
    small={"model_type": "mistral", "sliding_window": None, "head_dim": 32},
    ministral={"model_type": "ministral3", "head_dim": 32, "rope_parameters": ROPE},
)
def test_the_wrapper_converts_its_language_model(settings, tied, tmp_path, out):
    model = build_wrapped(tmp_path, "mistral3", settings, VISION, tie_word_embeddings=tied)
    with edit_json(tmp_path) as config:  # as published
        del config["tie_word_embeddings"]
    report = assert_exact(model, tmp_path, out)
    assert any("vision tower" in reason and "--mmproj" in reason for reason in report.dropped)
    assert not any("ties" in warning for warning in report.warnings)


def test_another_language_model_in_the_wrapper_is_refused():
    assert_refused("mistral3", "model_type", {"text_config": {"model_type": "qwen3"}})


def test_a_short_window_is_refused():
    assert_refused("ministral3", "sliding_window", {"sliding_window": 16})
