"""Each mix gives every tensor the type that llama-quantize gives it, and runs."""

import subprocess

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, fixture
from tests.support.files import gguf_metadata, gguf_tensors
from tests.support.imatrix import write_imatrix
from tests.support.runtimes import error_against_fixture, need
from tests.support.sparse import sparse_llama

MIXES = ["q4_k_m", "q5_k_m", "q6_k", "q4_0"]
NARROW = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 1}
NARROW |= {"head_dim": 16}
SHAPES = {
    "deep": {"num_hidden_layers": 19, "head_dim": 128},
    "tied": {"num_hidden_layers": 8, "tie_word_embeddings": True},
    "odd widths": {"num_hidden_layers": 8, "hidden_size": 96, "intermediate_size": 160},
    "70B": {"num_hidden_layers": 80, "intermediate_size": 32},
    "8 experts": {
        **{"num_hidden_layers": 4, "head_dim": 128, "intermediate_size": 32},
        **{"architectures": ["MixtralForCausalLM"], "num_local_experts": 8, "num_experts_per_tok": 2},
    },
}


def llama_quantize(source, path, outtype, *flags):
    tool = need("b9222").home / "bin/llama-quantize"
    subprocess.run([tool, *flags, source, path, outtype, "1"], check=True, capture_output=True)
    return path


def assert_same_types(folder, outtype, tmp_path, imatrix=None):
    plain = tmp_path / "plain.gguf"
    if not plain.exists():
        gguf_tools.convert(folder, plain, outtype="bf16", dequantize=True, sync=False)
    theirs = llama_quantize(plain, tmp_path / "theirs.gguf", outtype, *(("--imatrix", imatrix) if imatrix else ()))
    report = gguf_tools.plan(folder, tmp_path / "ours.gguf", outtype=outtype, dequantize=True, imatrix=imatrix)
    expected = {name: tensor.tensor_type.name for name, tensor in gguf_tensors(theirs).items()}
    assert {tensor.name: tensor.type for tensor in report.tensors} == expected
    assert report.size == pytest.approx(theirs.stat().st_size, rel=0.01)
    assert report.file_type == outtype.upper()


@pytest.mark.parametrize("settings", SHAPES.values(), ids=SHAPES)
def test_the_mixes_are_llama_quantizes(settings, tmp_path):
    folder = sparse_llama(tmp_path / "model", **NARROW | settings)
    for outtype in MIXES:
        assert_same_types(folder, outtype, tmp_path)


@pytest.mark.parametrize(
    "name", ["phi3-modelopt-nvfp4", "deepseek_v3-hf-fp8-block", "qwen3_5_moe-ct-nvfp4", "gemma4_e-bf16"]
)
def test_so_they_are_with_other_slots(name, tmp_path):
    assert_same_types(fixture(name), "q4_k_m", tmp_path)


def test_q4_0_gives_early_layers_more_bits_with_an_importance_matrix(tmp_path):
    folder = sparse_llama(tmp_path / "model", **NARROW | SHAPES["tied"])
    imatrix = write_imatrix(tmp_path / "imatrix", {"blk.0.ffn_down.weight": np.ones((1, 256))})
    assert_same_types(folder, "q4_0", tmp_path, imatrix)


@pytest.mark.parametrize("outtype", MIXES)
@pytest.mark.parametrize("folder", [LLAMA, QWEN2, MIXTRAL], ids=lambda folder: folder.name)
def test_logits_are_about_as_close_as_from_llama_quantize(folder, outtype, tmp_path, out):
    plain, runtime = tmp_path / "plain.gguf", need("b9222")
    gguf_tools.convert(folder, plain, outtype="f32", dequantize=True, sync=False)
    theirs = llama_quantize(plain, tmp_path / "theirs.gguf", outtype)
    gguf_tools.convert(folder, out, outtype=outtype, dequantize=True, sync=False)
    assert gguf_metadata(out)["general.file_type"] == gguf_metadata(theirs)["general.file_type"]
    # 32 tokens of a tiny model are a noisy measure; a wrong layout or scale would miss by orders of magnitude.
    assert error_against_fixture(runtime, out, folder) <= 1.5 * error_against_fixture(runtime, theirs, folder)
