"""Mellum 2, Beam, Flint and Kolibri 1. The zoo has the usual model of each."""

import pytest

from tests.support.variants import assert_refused, yarn
from tests.support.zoo_variants import assert_gives_its_reference, varied

FULL, SLIDING = "full_attention", "sliding_attention"
PLAIN = {"rope_type": "default", "rope_theta": 5e5}
VARIANTS = {
    "mellum with yarn": ("mellum", {"rope_parameters": {FULL: yarn(attention_factor=1.5), SLIDING: PLAIN}}),
    "mellum without a window": ("mellum", {"layer_types": [FULL, FULL], "norm_topk_prob": False}),
    "beam without a cap": ("beam", {"final_logit_softcapping": None, "norm_topk_prob": False}),
    "flint with yarn": ("flint", {"rope_parameters": yarn(), "norm_topk_prob": False}),
    "kolibri1 with normalized weights": ("kolibri1", {"norm_topk_prob": True, "tie_word_embeddings": True}),
}


@pytest.mark.parametrize(("name", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_variants(name, settings, tmp_path, out):
    assert_gives_its_reference(varied(name, tmp_path, **settings), out)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("mellum", "mlp_layer_types", ["dense", "sparse"]),
        ("mellum", "use_sliding_window", False),
        ("beam", "mlp_layer_types", ["sparse", "dense"]),
        ("beam", "attention_bias", True),
        ("flint", "no_rope_layer_indices", [1]),
        ("flint", "mlp_only_layers", [1]),
        ("flint", "scoring_func", "softmax"),
        ("kolibri1", "layer_types", [FULL, FULL]),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})
