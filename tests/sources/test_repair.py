"""A GGUF file as the source: its scales get new fates, and all else keeps its bytes."""

import subprocess

import gguf
import numpy as np
import pytest

import gguf_tools
from gguf_tools.gguf_file import read_file
from tests.support.corpus import FIXTURES, LLAMA, MIXTRAL, QWEN2, fixture
from tests.support.files import gguf_data, gguf_metadata, rewrite_gguf
from tests.support.runtimes import PASSING_NMSE, RuntimeRefusedError, error_against_fixture, logit_nmse, need, promised

TYPES = gguf.GGMLQuantizationType
NAMES = [
    *("llama-modelopt-nvfp4", "qwen2-modelopt-nvfp4", "mixtral-modelopt-nvfp4", "llama_bias-modelopt-nvfp4"),
    *("llama-modelopt-nvfp4-kvfp8", "llama-modelopt-nvfp4-lmhead", "qwen3_moe-modelopt-fp8"),
    *(
        "gemma4_moe-modelopt-nvfp4",
        "qwen3_5_moe-modelopt-nvfp4",
        "glm4_moe-modelopt-nvfp4",
        "nemotron_h-modelopt-nvfp4",
        "deepseek_v3-hf-fp8-block",
    ),
]


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old.gguf"


@pytest.mark.parametrize("target", ["b9222", "portable"])
@pytest.mark.parametrize("name", [name for name in NAMES if name in FIXTURES])
def test_a_file_for_the_newest_build_becomes_right_on_older_ones(name, target, old, out):
    gguf_tools.convert(FIXTURES[name], old, target="latest")
    gguf_tools.convert(old, out, target=target)
    errors = {runtime.name: error_against_fixture(runtime, out, FIXTURES[name]) for runtime in promised(target)}
    assert max(errors.values()) <= PASSING_NMSE, errors


@pytest.mark.parametrize("target", ["b9222", "portable"])
@pytest.mark.parametrize("source", [QWEN2, MIXTRAL], ids=lambda path: path.name)
def test_it_gives_the_tensors_that_the_checkpoint_would(source, target, tmp_path, old, out):
    gguf_tools.convert(source, old, target="latest")
    gguf_tools.convert(old, out, target=target)
    assert gguf_data(out) == gguf_data(gguf_tools.convert(source, tmp_path, target=target).output)

    before, after = read_file(old).metadata, read_file(out).metadata
    assert {key for key in before if after[key] != before[key]} <= {"gguf_tools.target", "general.file_type"}


def test_a_file_that_needs_no_repair_keeps_its_bytes(old, out):
    gguf_tools.convert(MIXTRAL, old)
    gguf_tools.convert(old, out)
    assert out.read_bytes() == old.read_bytes()


def test_tensors_of_any_type_keep_their_bytes_and_scaled_ones_are_folded(tmp_path, old, out):
    def requantize(metadata, tensors):
        metadata["general.file_type"].value = 8
        for name, kind in ("blk.0.ffn_up", TYPES.Q8_0), ("blk.1.ffn_up", TYPES.F16), ("token_embd", TYPES.Q5_1):
            tensors[f"{name}.weight"] = gguf.quantize(gguf.dequantize(*tensors[f"{name}.weight"]), kind), kind
            tensors.pop(f"{name}.input_scale", None)

    gguf_tools.convert(QWEN2, old, target="latest")
    rewrite_gguf(old, requantize)
    gguf_tools.convert(old, out)
    before, after = gguf_data(old), gguf_data(out)
    assert after["token_embd.weight"] == before["token_embd.weight"]
    assert not {"blk.0.ffn_up.scale", "blk.1.ffn_up.scale"} & set(after)
    ids, newest = np.arange(20, 52), need("0.3.38")
    for runtime in promised("b9222"):
        assert logit_nmse(runtime.logits(out, ids), newest.logits(old, ids)) <= PASSING_NMSE

    gguf_tools.convert(old, out, target="latest")
    assert gguf_data(out) == before
    assert gguf_metadata(out)["general.file_type"] == 8


def test_layouts_that_only_the_newest_build_loads_are_undone(old, out):
    def join(_, tensors):
        for layer in {name.split(".attn_qkv.")[0] for name in tensors if ".attn_qkv." in name}:
            for joined, parts in (
                ("attn_qkv_gate", ("attn_qkv", "attn_gate")),
                ("ssm_beta_alpha", ("ssm_beta", "ssm_alpha")),
            ):
                data = np.concatenate([tensors.pop(f"{layer}.{part}.weight")[0] for part in parts])
                tensors[f"{layer}.{joined}.weight"] = data, TYPES.F32

    def keep_one_epsilon(metadata, _):
        del metadata["nemotron_h_moe.attention.layer_norm_rms_epsilon"]

    for name, change in ("qwen3_5-modelopt-nvfp4", join), ("nemotron_h-modelopt-nvfp4", keep_one_epsilon):
        gguf_tools.convert(fixture(name), old, outtype="f32", dequantize=True)
        rewrite_gguf(old, change)
        assert error_against_fixture(need("0.3.38"), old, fixture(name)) <= PASSING_NMSE
        with pytest.raises(RuntimeRefusedError):
            error_against_fixture(need("b9222"), old, fixture(name))
        gguf_tools.convert(old, out)
        assert error_against_fixture(need("b9222"), out, fixture(name)) <= PASSING_NMSE


def test_a_split_file_is_one_source(tmp_path, old, out):
    gguf_tools.convert(QWEN2, old, target="latest")
    split = need("b9222").home / "bin/llama-gguf-split"
    subprocess.run([split, "--split-max-tensors", "20", old, tmp_path / "part"], check=True, capture_output=True)
    first, *_, last = sorted(tmp_path.glob("part-*"))
    gguf_tools.convert(first, out)
    assert gguf_data(out) == gguf_data(gguf_tools.convert(old, tmp_path / "whole.gguf").output)

    with pytest.raises(gguf_tools.OutputError, match="one of the inputs"):
        gguf_tools.convert(first, last)
    last.unlink()
    with pytest.raises(gguf_tools.SourceError, match=last.name):
        gguf_tools.convert(first, out)


def test_a_scale_under_a_name_that_no_build_loads_is_refused(old, out):
    def rename(_, tensors):
        tensors["blk.0.ffn_up.weight.scale"] = tensors.pop("blk.0.ffn_up.scale")

    gguf_tools.convert(LLAMA, old)
    rewrite_gguf(old, rename)
    with pytest.raises(gguf_tools.UnsupportedError, match=r"blk\.0\.ffn_up\.weight\.scale"):
        gguf_tools.convert(old, out)


def test_a_damaged_file_is_refused(old, out):
    gguf_tools.convert(LLAMA, old)
    rewrite_gguf(old, lambda _, tensors: tensors["blk.0.attn_output.scale"][0].fill(np.nan))
    with pytest.raises(gguf_tools.SourceError, match=r"blk\.0\.attn_output\.scale: is NaN"):
        gguf_tools.convert(old, out)
    old.write_bytes(old.read_bytes()[:-100])
    with pytest.raises(gguf_tools.SourceError, match="cut short"):
        gguf_tools.convert(old, out)
