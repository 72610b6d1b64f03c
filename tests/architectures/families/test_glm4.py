"""The dense GLM-4 models. The zoo has the usual model of each."""

import pytest

from tests.support.models import build_model
from tests.support.variants import assert_exact, assert_refused, yarn

VARIANTS = {
    "edge": ("glm", {"partial_rotary_factor": 1.0, "attention_bias": False, "tie_word_embeddings": True}),
    "32b with yarn": ("glm4", {"attention_bias": False, "rope_parameters": yarn()}),
}


@pytest.mark.parametrize(("model_type", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_variants(model_type, settings, tmp_path, out):
    assert_exact(build_model(tmp_path, model_type, head_dim=16, **settings), tmp_path, out)


@pytest.mark.parametrize(
    ("model_type", "key", "settings"),
    [
        ("glm", "head_dim", {"head_dim": 128}),
        ("glm4", "hidden_act", {"hidden_act": "gelu"}),
        ("glm4", "mrope_section", {"rope_parameters": {"mrope_section": [4, 6, 6]}}),
        ("glm4v", "mrope_section", {"partial_rotary_factor": 0.5}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, settings):
    assert_refused(model_type, key, settings)
