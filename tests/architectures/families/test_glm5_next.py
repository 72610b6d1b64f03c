import pytest

from tests.support.files import edit_tensors, gguf_metadata, gguf_tensors
from tests.support.variants import assert_refused
from tests.support.zoo_variants import (
    assert_gives_its_reference,
    moved,
    planned_at_full_size,
    random_weights,
    restated,
    varied,
)

LAYERS = "model.language_model.layers."
FLASH = {
    "model_type": "glm5_next_text",
    "vocab_size": 154880,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 45,
    "num_nextn_predict_layers": 1,
    "layer_types": (["linear_attention"] * 3 + ["deepseek_sparse_attention"]) * 11 + ["linear_attention"],
    "mlp_layer_types": ["dense"] * 3 + ["sparse"] * 42,
    "indexer_types": ["full"] * 45,
    "linear_attn_config": {"num_heads": 64, "head_dim": 128, "short_conv_kernel_size": 4, "gate_lower_bound": -5.0},
    "num_attention_heads": 64,
    "head_dim": 0,
    "n_routed_experts": 288,
    "index_kpool": 4,
}


def with_mtp_layer(parent):
    folder = restated("glm5_next", parent, num_nextn_predict_layers=1)
    with edit_tensors(folder) as tensors:
        last = moved(tensors, f"{LAYERS}3.", f"{LAYERS}4.")
        tensors |= {name: values for name, values in last.items() if ".hc_" not in name}
        tensors |= random_weights(f"{LAYERS}4.", eh_proj=(256, 512), enorm=256, hnorm=256, **{"shared_head.norm": 256})
    return folder


def test_a_shared_indexer_an_unbounded_decay_and_a_low_limit(tmp_path, out):
    settings = {
        "layer_types": ["linear_attention"] * 2 + ["indexed_attention"] * 2,
        "indexer_types": ["full", "full", "full", "shared"],
        "linear_attn_config": {"head_dim": 64, "num_heads": 4, "gate_lower_bound": None, "safe_gate": False},
        "swiglu_limit": 0.5,
        "hc_sinkhorn_iters": 2,
    }
    assert_gives_its_reference(varied("glm5_next.sparse", tmp_path, **settings), out)


@pytest.mark.parametrize("mtp", [True, False])
def test_the_mtp_layer_has_one_stream(mtp, tmp_path, out):
    assert_gives_its_reference(with_mtp_layer(tmp_path), out, mtp=mtp)
    assert ("blk.4.nextn.eh_proj.weight" in gguf_tensors(out)) == mtp
    assert gguf_metadata(out)["glm5-next.attention.head_count_kv"] == [0, 0, 0, 1] + [1] * mtp


def test_the_published_config(tmp_path):
    config = {"architectures": ["Glm5NextForConditionalGeneration"], "text_config": FLASH}
    keys, billions = planned_at_full_size(config, tmp_path)
    expected = {
        "block_count": 46,
        "leading_dense_block_count": 3,
        "attention.head_count_kv": [0, 0, 0, 1] * 11 + [0, 1],
        "attention.key_length": 512,
        "attention.key_length_mla": 256,
        "attention.indexer.kpool": 4,
        "attention.indexer.top_k": 2048,
        "kda.head_dim": 128,
        "kda.gate_lower_bound": -5,
        "swiglu_clamp_exp": 10,
    }
    assert {key: keys[key] for key in expected} == expected
    assert billions == pytest.approx(320, rel=0.02)


@pytest.mark.parametrize(
    "changes",
    [
        {"hc_mult": 2},
        {"mhc": False},
        {"qk_rope_head_dim": 64},
        {"linear_num_heads": 2},
        {"index_kpool": 1},
        {"index_topk": 3},
        {"indexer_types": ["full", "shared"]},
        {"scoring_func": "softmax"},
        {"mlp_layer_types": ["sparse", "dense"]},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("glm5_next", *changes, changes)
