import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import writable_copy
from tests.support.files import as_nvfp4, edit_tensors, gguf_data, gguf_tensors, rewrite_gguf
from tests.support.latent import assert_same_under_held_names, refusals
from tests.support.made import zoo_model
from tests.support.models import build_model
from tests.support.variants import assert_exact_on_latest, assert_refused, cases, yarn

SHAPE = {
    "num_hidden_layers": 3,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 48,
    "o_groups": 2,
    "o_lora_rank": 24,
    "moe_intermediate_size": 32,
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "num_hash_layers": 1,
    "compress_ratios": [0, 4, 128],
    "sliding_window": 8,
    "swiglu_limit": 1.0,
    "index_n_heads": 32,
    "index_head_dim": 64,
}
TABLE = "layers.0.ffn.gate.tid2eid"


@pytest.fixture
def published(tmp_path):
    return writable_copy(zoo_model("deepseek_v4", "fp8"), tmp_path)


def data_of(folder):
    return gguf_data(gguf_tools.convert(folder, folder / "out.gguf", sync=False).output)


@cases(few_summaries={"index_topk": 5, "rope_parameters": yarn()}, unscaled={"num_hash_layers": 0, "o_groups": 4})
def test_as_transformers_saves_it(settings, tmp_path, out):
    import torch

    model = build_model(tmp_path, "deepseek_v4", **SHAPE | settings)
    for name, buffer in model.named_buffers():
        if name.endswith("tid2eid"):
            buffer.copy_(torch.rand(len(buffer), 6).argsort()[:, :2])
        elif name.endswith("e_score_correction_bias"):
            buffer.normal_(0, 0.2)
    model.save_pretrained(tmp_path)
    assert_exact_on_latest(model, tmp_path, out)
    assert_same_under_held_names(model, tmp_path, out)


def test_the_published_layout(published, out):
    """FP8 with exponents for scales, beside experts in MXFP4, a layer that drafts and perhaps a vision tower."""
    with edit_tensors(published) as tensors:
        scales = [name for name in tensors if name.endswith("weight_scale_inv")]
        exponents = {name: np.log2(tensors[name]).round() for name in scales}
        tensors |= {name: np.exp2(values) for name, values in exponents.items()}
    expected = data_of(published)
    with edit_tensors(published) as tensors:
        for name in scales:
            tensors[name.replace("weight_scale_inv", "scale")] = tensors.pop(name).astype("float8_e8m0fnu")
        tensors |= {name.replace("layers.2.", "mtp.0."): tensors[name] for name in list(tensors) if "layers.2." in name}
        tensors |= dict.fromkeys(("vision.norm.weight", "image_start"), tensors["norm.weight"])
        tensors |= dict.fromkeys(
            ("layers.0.ffn.gate.bias", "layers.0.ffn.gate.bias_vl"), tensors["layers.2.ffn.gate.bias"]
        )

    report = gguf_tools.convert(published, out, sync=False)
    assert gguf_data(out) == expected | {"blk.0.exp_probs_b_vl.bias": expected["blk.2.exp_probs_b.bias"]}
    assert gguf_tensors(out)["blk.0.ffn_up_exps.weight"].tensor_type.name == "MXFP4"
    assert any("MTP" in reason for reason in report.dropped)
    assert gguf_tools.verify(published, out).faults == ()


def test_experts_that_nvidia_restated_in_nvfp4_keep_their_codes(published, out):
    with edit_tensors(published) as tensors:
        for name in [name for name in tensors if ".experts." in name and name.endswith(".weight")]:
            rows, columns = tensors.pop(name.removesuffix("weight") + "scale").shape
            tensors |= as_nvfp4(name, np.random.default_rng(len(tensors)).normal(0, 0.05, (rows, 32 * columns)))
    gguf_tools.convert(published, out, sync=False)
    assert gguf_tensors(out)["blk.0.ffn_down_exps.weight"].tensor_type.name == "NVFP4"
    assert "blk.0.ffn_down_exps.scale" in gguf_tensors(out)
    assert gguf_tools.verify(published, out).faults == ()


@pytest.mark.parametrize("expert", [-1, 8, 1 << 32])
def test_a_table_that_names_no_expert_is_refused(expert, published, out):
    with edit_tensors(published) as tensors:
        tensors[TABLE][7, 1] = expert
    with pytest.raises(gguf_tools.SourceError, match="tid2eid: holds a number that is not from 0 to 7"):
        gguf_tools.convert(published, out, sync=False)


def test_the_table_stays_whole_numbers_and_is_verified(published, out):
    assert "I32" not in " ".join(gguf_tools.convert(published, out, outtype="q8_0", sync=False).warnings)

    def change(metadata, tensors):
        table, kind = tensors["blk.0.ffn_gate_tid2eid.weight"]
        assert kind.name == "I32"
        table[7, 1] ^= 1

    rewrite_gguf(out, change)
    assert [fault.subject for fault in gguf_tools.verify(published, out).faults] == ["blk.0.ffn_gate_tid2eid.weight"]


@refusals(
    ("attention_factor", {"rope_scaling": yarn(attention_factor=1.2)}),
    ("compress_ratios", [0, 4, 8]),
    ("compress_ratios", [0, 4]),
    ("compressed_sparse_attention", {"compress_rates": {"compressed_sparse_attention": 8}}),
    ("hc_mult", 2),
    ("index_head_dim", 256),
    ("mlp_layer_types", ["moe", "hash_moe", "moe"]),
    ("norm_topk_prob", False),
    ("o_groups", 3),
    ("scoring_func", "sigmoid"),
)
def test_what_llama_cpp_cannot_run_is_refused(key, settings):
    assert_refused("deepseek_v4", key, settings)
