import pytest

from tests.support.variants import assert_exact, assert_refused, build_routed, cases, yarn
from tests.support.zoo_variants import assert_gives_its_reference, restated

LLAMA3 = {"rope_type": "llama3", "factor": 16.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MIXTURE = {"num_hidden_layers": 4, "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def test_the_published_rope(tmp_path, out):
    rope = LLAMA3 | {"rope_theta": 1e6, "original_max_position_embeddings": 32}
    settings = {"sliding_window": None, "layer_types": ["full_attention"] * 2, "rope_parameters": rope}
    assert_exact(build_routed(tmp_path, "exaone4", **settings), tmp_path, out)


@cases(
    another_period={"sliding_window_pattern": 2, "num_shared_experts": 2, "tie_word_embeddings": True},
    dense_layers_as_listed={"mlp_layer_types": ["dense", "dense", "sparse", "sparse"], "n_group": 2},
    yarn={"rope_parameters": yarn()},
)
def test_moe(settings, tmp_path, out):
    assert_exact(build_routed(tmp_path, "exaone_moe", sliding_window=8, **MIXTURE, **settings), tmp_path, out)


def test_the_pattern_in_letters(tmp_path, out):
    assert_gives_its_reference(restated("exaone_moe", tmp_path, layer_types=None), out)


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("exaone4", "sliding_window", 8),
        ("exaone4", "head_dim", 128),
        ("exaone_moe", "sliding_window", None),
        ("exaone_moe", "sliding_window_pattern", "LGL"),
        ("exaone_moe", "sliding_windows", [128, 0]),
        ("exaone_moe", "swiglu_limits", [0, 7.0]),
        ("exaone_moe", "mlp_layer_types", ["sparse", "dense"]),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(model_type, key, value):
    assert_refused(model_type, key, {key: value})
