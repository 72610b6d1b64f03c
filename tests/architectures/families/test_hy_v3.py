import pytest

from tests.support.files import edit_tensors
from tests.support.variants import assert_refused, yarn
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, restated, varied

HY3 = {
    "model_type": "hy_v3",
    "vocab_size": 120832,
    "hidden_size": 4096,
    "intermediate_size": 13312,
    "moe_intermediate_size": 1536,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_experts": 192,
    "num_shared_experts": 1,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 1,
    "max_position_embeddings": 262144,
    "route_norm": True,
}


def test_the_published_config(tmp_path):
    keys, billions = planned_at_full_size(HY3, tmp_path)
    expected = {
        "block_count": 81,
        "nextn_predict_layers": 1,
        "attention.head_count_kv": 8,
        "attention.key_length": 128,
        "rope.freq_base": 11158840,
        "feed_forward_length": 13312,
        "expert_count": 192,
        "expert_used_count": 8,
        "expert_feed_forward_length": 1536,
        "expert_shared_feed_forward_length": 1536,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
        "expert_weights_scale": 2.826,
    }
    assert {key: keys[key] for key in expected} == expected
    assert billions == pytest.approx(295 + 3.8, rel=0.01)


def test_a_dense_layer_after_a_routed_one(tmp_path, out):
    settings = {"mlp_layer_types": ["sparse", "dense"], "num_shared_experts": 2, "rope_parameters": yarn()}
    assert_gives_its_reference(varied("hy_v3", tmp_path, **settings), out)


def test_under_transformers_own_names(tmp_path, out):
    folder = restated("hy_v3", tmp_path)
    names = {"router.gate": "gate", "expert_bias": "e_score_correction_bias", "shared_mlp": "shared_experts"}
    with edit_tensors(folder) as tensors:
        for published, own in names.items():
            tensors |= {name.replace(published, own): tensors.pop(name) for name in list(tensors) if published in name}
    assert_gives_its_reference(folder, out)


@pytest.mark.parametrize(
    ("key", "value"),
    [("qk_norm", False), ("moe_router_use_sigmoid", False), ("num_shared_experts", 0), ("mlp_layer_types", ["moe"])],
)
def test_what_llama_cpp_cannot_run_is_refused(key, value):
    assert_refused("hy_v3", key, {key: value})
