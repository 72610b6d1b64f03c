import pytest

from tests.support.variants import (
    assert_exact,
    assert_refused,
    build_routed,
    cases,
    yarn,
)

SHAPE = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "head_dim": 32}


@cases(
    air={"attention_bias": True},
    large={"attention_bias": True, "use_qk_norm": True, "routed_scaling_factor": 2.5},
    groups={"n_group": 4, "topk_group": 2, "norm_topk_prob": False},
    no_dense_layer={"first_k_dense_replace": 0, "n_shared_experts": 2, "tie_word_embeddings": True},
    whole_heads_rotate={"partial_rotary_factor": 1.0},
    yarn={"rope_parameters": yarn()},
)
def test_glm4_moe(settings, tmp_path, out):
    assert_exact(build_routed(tmp_path, "glm4_moe", **SHAPE, **settings), tmp_path, out)


@pytest.mark.parametrize(("key", "value"), [("n_shared_experts", 0), ("hidden_act", "gelu")])
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("glm4_moe", key, {key: value})
