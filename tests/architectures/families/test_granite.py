from tests.support.models import build_model
from tests.support.variants import (
    assert_exact,
    assert_refused,
    cases,
    yarn,
)

MULTIPLIERS = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.22,
    "logits_scaling": 8,
}


@cases(
    no_multipliers={},
    published=MULTIPLIERS | {"tie_word_embeddings": True},
    biases=MULTIPLIERS | {"attention_bias": True, "mlp_bias": True},
    yarn=MULTIPLIERS | {"rope_parameters": yarn()},
)
def test_granite(settings, tmp_path, out):
    assert_exact(build_model(tmp_path, "granite", **settings), tmp_path, out)


def test_a_multiplier_of_zero_is_refused():
    """llama.cpp would take it for absent."""
    assert_refused("granite", "residual_multiplier", {"residual_multiplier": 0})
