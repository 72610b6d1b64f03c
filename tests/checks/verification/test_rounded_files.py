"""In a file that was rounded anew, damage is told from rounding."""

import subprocess

import numpy as np
import pytest

import gguf_tools
from gguf_tools.gguf_file import read_file
from tests.support.corpus import LLAMA, MIXTRAL, ROOT, SMOL, download, fixture, writable_copy
from tests.support.files import edit_tensors, gguf_values
from tests.support.runtimes import need

UP = "blk.0.ffn_up.weight"


def convert(source, out, **options):
    return gguf_tools.convert(source, out, sync=False, **options).output


@pytest.mark.parametrize("kind", ["q4_k", "q5_k", "q6_k", "q4_0", "q5_1", "nvfp4", "q3_k", "iq4_xs"])
def test_one_flipped_byte_is_found(kind, out):
    source, rng = fixture("llama-bf16"), np.random.default_rng(0)
    tensor = read_file(convert(source, out, tensor_types={UP: kind})).tensors[UP]
    sound, values = out.read_bytes(), gguf_values(out)[UP]
    for position in tensor.offset + rng.integers(tensor.nbytes, size=12):
        out.write_bytes(sound[:position] + bytes([sound[position] ^ 0xFF]) + sound[position + 1 :])
        with np.errstate(all="ignore"):
            is_changed = not np.allclose(gguf_values(out)[UP], values, rtol=0.01, atol=0)
        assert not is_changed or [fault.subject for fault in gguf_tools.verify(source, out).faults] == [UP], position


def test_a_real_model_with_an_importance_matrix(tmp_path, out):
    source, tools, imatrix = download(SMOL), need("b9222").home / "bin", tmp_path / "imatrix.gguf"
    whole = convert(source, tmp_path / "whole.gguf")
    flags = "-m", whole, "-f", ROOT / "docs/design.md", "-o", imatrix, "--chunks", "1", "-c", "256", "-t", "1"
    subprocess.run([tools / "llama-imatrix", *flags], check=True, capture_output=True)
    assert gguf_tools.verify(source, convert(source, out, outtype="q4_k_m", imatrix=imatrix)).faults == ()


@pytest.mark.parametrize("outtypes", [("q4_k_m", "q8_0"), ("nvfp4", "q6_k", "f16"), ("q8_0", "q4_0"), ("f16", "f32")])
def test_a_file_that_was_rounded_more_than_once(outtypes, tmp_path):
    paths = [fixture("qwen3-hf-fp8-block")]
    for outtype in outtypes:
        paths.append(convert(paths[-1], tmp_path / f"{outtype}.gguf", outtype=outtype, dequantize=True))
    for source in paths[:-1]:
        assert gguf_tools.verify(source, paths[-1]).faults == (), source


@pytest.mark.parametrize("options", [{}, {"target": "portable"}, {"outtype": "nvfp4", "dequantize": True}], ids=str)
@pytest.mark.parametrize("role", ["weight", "weight_scale", "weight_scale_2"])
def test_an_expert_that_is_all_zero(role, options, tmp_path, out):
    folder, name = writable_copy(MIXTRAL, tmp_path), f"model.layers.0.block_sparse_moe.experts.1.w2.{role}"
    with edit_tensors(folder) as tensors:
        tensors[name] = np.zeros_like(tensors[name])
    assert gguf_tools.verify(folder, convert(folder, out, **options)).faults == ()


def test_a_gguf_source_with_another_template(tmp_path, out):
    old, template = convert(LLAMA, tmp_path / "old.gguf"), {"chat_template": "{{ messages }}"}
    assert gguf_tools.verify(old, convert(old, out, **template), **template).faults == ()
    assert not gguf_tools.verify(old, old, **template).ok


def test_options_about_types_are_held_against_the_file(out):
    convert(LLAMA, out, outtype="q8_0")
    assert gguf_tools.verify(LLAMA, out, outtype="q8_0").ok
    result = gguf_tools.verify(LLAMA, out, outtype="f16", model_name="Other")
    assert {(fault.subject, fault.kind) for fault in result.faults} == {
        ("token_embd.weight", "wrong type"),
        ("output.weight", "wrong type"),
    }
    assert any("model_name" in note for note in result.notes)
