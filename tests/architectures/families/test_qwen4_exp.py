import ml_dtypes
import numpy as np
import pytest

import gguf_tools
from tests.support.files import edit_tensors, gguf_metadata, gguf_values
from tests.support.models import EXACT_NMSE
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need
from tests.support.variants import assert_refused
from tests.support.zoo_variants import (
    assert_gives_its_reference,
    moved,
    planned_at_full_size,
    random_weights,
    restated,
    varied,
)

BODY = "model.language_model."
FLASH_NEXT = {
    "model_type": "qwen4_exp_text",
    "vocab_size": 248320,
    "hidden_size": 2560,
    "num_hidden_layers": 48,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 12,
    "num_attention_heads": 24,
    "linear_num_value_heads": 48,
    "num_experts": 512,
    "moe_intermediate_size": 640,
    "shared_expert_intermediate_size": 640,
    "output_gate_type": "sigmoid",
    "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10]},
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "indexer_head_dim": 128,
    "indexer_n_heads": 4,
    "ple_layer_ids": [2],
    "split_ngram_parts": 128,
    "eos_token_id": 248044,
    "mtp_num_hidden_layers": 1,
}


def with_mtp_layer(parent):
    folder = restated("qwen4_exp", parent, mtp_num_hidden_layers=1)
    with edit_tensors(folder) as tensors:
        tensors |= moved(tensors, f"{BODY}layers.3.", "mtp.layers.0.")
        tensors |= moved(tensors, f"{BODY}hyper_connection_mixer.", "mtp.hyper_connection_mixer.")
        tensors |= random_weights("mtp.fc_", embedding=(256, 256), hidden=(256, 256))
        tensors |= random_weights("mtp.pre_fc_norm_", embedding=256, hidden=1024)
    return folder, tensors


def test_other_streams_blocks_and_ngrams(tmp_path, out):
    indexer = {"indexer_budget": 16, "indexer_compress_ratio": 2, "indexer_n_heads": 16}
    ngrams = {"ngram_size": 5, "heads_per_ngram": 1, "split_ngram_parts": 3, "ple_conv_kernel_size": 3, "seed": 7}
    assert_gives_its_reference(varied("qwen4_exp", tmp_path, hc_count=2, **indexer, **ngrams), out)


@pytest.mark.parametrize("kind", ["full_attention", "qwen_sparse_attention"])
def test_the_indexer_runs_whatever_its_layer_is_called(kind, tmp_path, out):
    assert_gives_its_reference(
        restated("qwen4_exp.sparse", tmp_path, layer_types=["linear_attention"] * 3 + [kind]), out
    )


def test_the_mtp_layer_is_kept_with_its_two_projections_joined(tmp_path, out):
    folder, stored = with_mtp_layer(tmp_path)
    assert_gives_its_reference(folder, out)
    written = gguf_values(out)
    joined = np.hstack([stored["mtp.fc_embedding.weight"], stored["mtp.fc_hidden.weight"]])
    np.testing.assert_array_equal(written["blk.4.nextn.eh_proj.weight"], joined)
    np.testing.assert_array_equal(written["blk.4.nextn.hnorm.weight"], stored["mtp.pre_fc_norm_hidden.weight"] + 1)
    assert gguf_metadata(out)["qwen4exp.attention.compress_ratios"] == [0, 0, 0, 4, 4]


def test_the_mtp_layer_can_be_taken_out_of_a_file(tmp_path, out):
    folder, _ = with_mtp_layer(tmp_path)
    whole = gguf_tools.convert(folder, tmp_path / "whole.gguf", outtype="f32", sync=False).output
    gguf_tools.convert(whole, out, mtp=False, sync=False)
    assert error_against_fixture(need("0.3.38"), out, folder) <= EXACT_NMSE


def test_the_bands_of_an_fp8_table_share_one_scale(tmp_path, out):
    folder, table = restated("qwen4_exp", tmp_path), f"{BODY}layers.1.ple.ple_embedding.ngram_embedding."
    with edit_tensors(folder) as tensors:
        bands = [f"{table}shard_{index}.weight" for index in range(4)]
        tensors |= {name: (tensors[name].astype(np.float32) * 32).astype(ml_dtypes.float8_e4m3fn) for name in bands}
        tensors[f"{table}weight_scale"] = np.array([1 / 32], ml_dtypes.bfloat16)
    gguf_tools.convert(folder, out, sync=False)
    assert error_against_fixture(need("0.3.38"), out, folder) <= PASSING_NMSE
    assert gguf_tools.verify(folder, out).faults == ()
    # Norms hide most of a wrong factor from the logits.
    gguf_tools.convert(folder, tmp_path / "f32.gguf", outtype="f32", dequantize=True, sync=False)
    values = np.concatenate([tensors[name].astype(np.float32) / 32 for name in bands])
    np.testing.assert_array_equal(gguf_values(tmp_path / "f32.gguf")["per_layer_token_embd.weight"], values)


def test_the_published_config(tmp_path):
    config = {"architectures": ["Qwen4ExpForConditionalGeneration"], "text_config": FLASH_NEXT}
    keys, billions = planned_at_full_size(config, tmp_path)
    expected = {
        "block_count": 49,
        "attention.compress_ratios": [0, 0, 0, 4] * 12 + [4],
        "attention.indexer.top_k": 2048,
        "rope.dimension_count": 64,
        "embedding_length_per_layer_input": 160,
        "ple.layers": [1],
        "ple.eos_token_id": 248044,
        "ple.image_token_id": 248056,
        "ple.layer_multipliers": [23_703_573_157_769, 20_109_073_645_365, 8_052_911_324_071],  # as it stores them
    }
    assert {key: keys[key] for key in expected} == expected
    assert keys["ple.head_vocab_sizes"][:3] == [20_000_003, 20_000_023, 20_000_033]
    assert billions == pytest.approx(180, rel=0.02)


@pytest.mark.parametrize(
    "changes",
    [
        {"output_gate_type": "silu"},
        {"norm_topk_prob": False},
        {"hc_count": 1},
        {"indexer_kv_heads": 2},
        {"indexer_compress_ratio": 1},
        {"indexer_budget": 3},
        {"layer_types": ["linear_attention"] * 2},
        {"ple_layer_ids": [1, 2]},
        {"ple_layer_ids": [2]},
        {"ple_embed_dim": 128},
        {"ngram_size": 9},
        {"heads_per_ngram": 3},
        {"ngram_vocab_size_base": 1 << 40},
    ],
    ids=str,
)
def test_what_llama_cpp_cannot_run_is_refused(changes):
    assert_refused("qwen4_exp", *changes, changes)
