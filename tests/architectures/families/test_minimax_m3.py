import pytest

import gguf_tools
from tests.support.variants import assert_refused
from tests.support.zoo_variants import assert_gives_its_reference, planned_at_full_size, restated

SPARSE = {"sparse_attention_freq": [0] * 3 + [1] * 57, "sparse_topk_blocks": 16, "sparse_block_size": 128}
M3 = {
    "vocab_size": 200064,
    "hidden_size": 6144,
    "intermediate_size": 3072,
    "num_hidden_layers": 60,
    "num_attention_heads": 64,
    "max_position_embeddings": 1048576,
    "rotary_dim": 64,
    "hidden_act": "swigluoai",
    "num_local_experts": 128,
    "moe_layer_freq": [0] * 3 + [1] * 57,
    "num_nextn_predict_layers": 1,
    "sparse_attention_config": SPARSE,
}


def test_the_layout_of_transformers(tmp_path, out):
    import transformers

    folder = restated("minimax_m3_vl", tmp_path)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    model.save_pretrained(tmp_path / "saved", save_original_format=False)
    for name in "config.json", "model.safetensors":
        (tmp_path / "saved" / name).replace(folder / name)
    assert_gives_its_reference(folder, out)


def test_the_user_hears_when_llama_cpp_would_attend_to_all_keys(tmp_path):
    folder = restated("minimax_m3_vl", tmp_path)
    assert any("flash attention" in each and "2,048 tokens" in each for each in gguf_tools.plan(folder).warnings)
    short = gguf_tools.plan(folder, set={"text_config.max_position_embeddings": 2048})
    assert not any("flash attention" in each for each in short.warnings)


def test_m3_at_full_size(tmp_path):
    keys, billions = planned_at_full_size({"model_type": "minimax_m3_vl", "text_config": M3}, tmp_path)
    assert billions == pytest.approx(427, rel=0.02)
    assert (keys["block_count"], keys["leading_dense_block_count"], keys["rope.dimension_count"]) == (60, 3, 64)
    assert (keys["feed_forward_length"], keys["expert_feed_forward_length"]) == (12288, 3072)
    assert keys["attention.indexer.types"] == SPARSE["sparse_attention_freq"]


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("swiglu_limit", {"swiglu_limit": 10.0}),
        ("use_gemma_norm", {"use_gemma_norm": False}),
        ("shared_intermediate_size", {"shared_intermediate_size": 300}),
        ("index_n_heads", {"index_n_heads": 1}),
        ("sparse_init_block", {"sparse_attention_config": {"sparse_init_block": 1}}),
        ("sparse_topk_blocks", {"sparse_attention_config": {"sparse_topk_blocks": 2}}),
    ],
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("minimax_m3_vl", key, settings)
