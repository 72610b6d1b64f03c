import pytest

from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, varied


def test_another_rope_and_a_head_of_its_own(tmp_path, out):
    rope = {"hybrid": {"rope_type": "default", "rope_theta": 1e3, "partial_rotary_factor": 0.25}}
    assert_gives_its_reference(varied("zaya", tmp_path, rope_parameters=rope, tie_word_embeddings=False), out)


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_types": ["hybrid", "hybrid_sliding"]},
        {"num_key_value_heads": 4},
        {"cca_time1": 3},
        {"num_experts_per_tok": 2},
        {"attention_bias": True},
        {"lm_head_bias": True},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("zaya", *changes, changes)
