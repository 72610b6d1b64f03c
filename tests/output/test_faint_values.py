"""Values so small that fp16 scales would lose them go to a type that holds them, or are refused."""

import re

import gguf
import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import LLAMA, MIXTRAL, QWEN3_FP8, fixture, writable_copy
from tests.support.files import edit_tensors, gguf_tensors, gguf_values, read_tensors, stored_nvfp4
from tests.support.runtimes import nmse

DOWN = "model.layers.0.mlp.down_proj"


def dimmed(source, tmp_path, name, factor):
    folder = writable_copy(source, tmp_path)
    with edit_tensors(folder) as tensors:
        tensors[name] = (tensors[name].astype(np.float32) * np.float32(factor)).astype(tensors[name].dtype)
    return folder


@pytest.mark.parametrize("factor", [1e-2, 1e-3, 1e-4, 1e-8])
@pytest.mark.parametrize("options", [{"target": "portable"}, {"dequantize": True, "outtype": "q8_0"}], ids=str)
def test_a_small_global_scale_takes_a_type_that_holds_it(options, factor, tmp_path, out):
    folder = dimmed(LLAMA, tmp_path, f"{DOWN}.weight_scale_2", factor)
    gguf_tools.convert(folder, out, sync=False, **options)
    assert nmse(gguf_values(out)["blk.0.ffn_down.weight"], stored_nvfp4(read_tensors(folder), f"{DOWN}.weight")) < 1e-4
    assert gguf_tools.verify(folder, out).faults == ()


def test_one_faint_expert_is_enough(tmp_path, out):
    name = "model.layers.0.block_sparse_moe.experts.1.w2.weight"
    folder = dimmed(MIXTRAL, tmp_path, f"{name}_scale_2", 1e-4)
    report = gguf_tools.convert(folder, out, target="portable", sync=False)
    assert nmse(gguf_values(out)["blk.0.ffn_down_exps.weight"][1], stored_nvfp4(read_tensors(folder), name)) < 1e-4
    assert ["too small" in (tensor.reason or "") for tensor in report.tensors].count(True) == 1


@pytest.mark.parametrize(
    ("source", "role", "outtype"),
    [
        ("llama-bf16", "weight", "q8_0"),
        ("llama-bf16", "weight", "f16"),
        ("llama-bf16", "weight", "q4_k_m"),
        ("llama-ct-w4a16", "weight_scale", "auto"),
        (QWEN3_FP8.name, "weight_scale_inv", "q8_0"),
    ],
)
def test_what_only_writing_shows_is_refused_with_the_way_out(source, role, outtype, tmp_path, out):
    folder = dimmed(fixture(source), tmp_path, f"{DOWN}.{role}", 2e-6)
    with pytest.raises(gguf_tools.UnsupportedError, match=f"{DOWN}.weight: has values too small") as refusal:
        gguf_tools.convert(folder, out, outtype=outtype)
    assert not out.exists()
    pattern, kind = re.search("--tensor-type '(.*)=(.*)'", str(refusal.value)).groups()
    gguf_tools.convert(folder, out, outtype=outtype, tensor_types={pattern: kind}, sync=False)
    assert gguf_tensors(out)["blk.0.ffn_down.weight"].tensor_type == gguf.GGMLQuantizationType.BF16
    assert gguf_tools.verify(folder, out).faults == ()
