import pytest

from tests.support.variants import assert_refused, cases
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, varied

TRINITY_MINI = {
    "model_type": "afmoe",
    "vocab_size": 200192,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "max_position_embeddings": 131072,
    "sliding_window": 2048,
    "global_attn_every_n_layers": 4,
    "mup_enabled": True,
    "num_dense_layers": 2,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_shared_experts": 1,
    "moe_intermediate_size": 1024,
    "route_scale": 2.826,
    "n_group": 1,
}


@cases(tied_with_two_shared_experts={"tie_word_embeddings": True, "num_shared_experts": 2, "num_dense_layers": 2})
def test_variants(settings, tmp_path, out):
    assert_gives_its_reference(varied("afmoe", tmp_path, **settings), out)


def test_trinity_mini_at_full_size(tmp_path):
    keys, billions = planned_at_full_size(TRINITY_MINI, tmp_path)
    assert billions == pytest.approx(26, rel=0.02)
    assert (keys["leading_dense_block_count"], keys["attention.sliding_window"]) == (2, 2048)
    assert (keys["expert_weights_scale"], keys["expert_shared_count"]) == (2.826, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mup_enabled", False),
        ("global_attn_every_n_layers", 2),
        ("layer_types", ["sliding_attention", "full_attention"] * 2),
        ("score_func", "softmax"),
        ("route_norm", False),
        ("n_group", 2),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("afmoe", key, {key: value})
