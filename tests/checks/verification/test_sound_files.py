"""No false alarms, whoever wrote the file."""

import pickle
import re
import subprocess
import threading
import tracemalloc
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gguf_tools
from gguf_tools.checks.verification import comparison, values
from gguf_tools.kernels.calling import Kernel
from gguf_tools.options import Reading
from gguf_tools.pipeline import read_source
from tests.support.corpus import FIXTURES, LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, fixture
from tests.support.files import rewrite_gguf
from tests.support.peer import convert_with_peer
from tests.support.runtimes import need
from tests.support.sparse import sparse_llama


def assert_sound(source, out, **options):
    result = gguf_tools.verify(source, out, **options)
    assert result.faults == ()
    assert result.tensors > 10
    return result


@pytest.mark.parametrize("name", FIXTURES)
def test_every_fixture_by_the_second_reader_of_schemes(name, monkeypatch, out):
    for module in comparison, values:  # so that matrices are cut into bands, as large ones are
        monkeypatch.setattr(module, "BAND_VALUES", 50_000)
    for target in ("portable", "latest") if "modelopt" in name else ("portable",):
        gguf_tools.convert(FIXTURES[name], out, target=target, sync=False)
        result = assert_sound(FIXTURES[name], out)
        assert (result.target, result.notes) == (target, ())


@pytest.mark.parametrize("outtype", ["f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "nvfp4"])
@pytest.mark.parametrize("source", [MIXTRAL, QWEN3_FP8], ids=["nvfp4", "fp8"])
def test_every_output_type(source, outtype, out):
    gguf_tools.convert(source, out, outtype=outtype, dequantize=True, sync=False)
    assert max(assert_sound(source, out).errors.values()) > 0


@pytest.mark.parametrize("kind", ["Q8_0", "Q6_K", "Q4_K_M", "Q2_K"])
def test_files_from_llama_quantize(kind, tmp_path, out):
    gguf_tools.convert(QWEN3_FP8, tmp_path / "bf16.gguf", sync=False)
    command = [need("b9222").home / "bin/llama-quantize", tmp_path / "bf16.gguf", out, kind, "1"]
    subprocess.run(command, check=True, capture_output=True)
    assert kind.removesuffix("_M") in assert_sound(QWEN3_FP8, out).errors


def test_a_split_file_from_llama_cpps_converter_with_other_habits(tmp_path, out):
    source = fixture("nemotron_h-modelopt-nvfp4")
    pre = read_source(source, Reading()).model.metadata["tokenizer.ggml.pre"]
    convert_with_peer(source, out, pre, "--outtype", "q8_0", "--split-max-tensors", "20")
    first, *others = sorted(tmp_path.glob("*.gguf"))
    assert others
    assert_sound(source, first)


@pytest.mark.parametrize(("halves", "wrong"), [("gate up", []), ("up gate", ["blk.0.ffn_gate_up_exps.weight"])])
def test_joined_tensors(halves, wrong, out):
    def join(_, tensors):
        experts = [f"ffn_{half}_exps" for half in halves.split()]
        for joined, parts in ("attn_qkv", ("attn_q", "attn_k", "attn_v")), ("ffn_gate_up_exps", experts):
            stacks, kinds = zip(*(tensors.pop(f"blk.0.{part}.weight") for part in parts), strict=True)
            tensors[f"blk.0.{joined}.weight"] = np.concatenate(stacks, axis=-2), kinds[0]

    gguf_tools.convert(MIXTRAL, out, target="portable", sync=False)
    rewrite_gguf(out, join)
    assert [fault.subject for fault in gguf_tools.verify(MIXTRAL, out).faults] == wrong


@pytest.mark.parametrize("name", ["qwen2-modelopt-nvfp4", "gemma4_moe-modelopt-nvfp4", "qwen3_5-modelopt-mixed"])
def test_a_repaired_file_against_the_old_one_and_the_checkpoint(name, tmp_path, out):
    gguf_tools.convert(fixture(name), tmp_path / "old.gguf", target="latest", sync=False)
    gguf_tools.convert(tmp_path / "old.gguf", out, target="portable", sync=False)
    assert_sound(tmp_path / "old.gguf", out)
    assert_sound(fixture(name), out)


@pytest.mark.parametrize(
    ("name", "outtype"),
    [(QWEN2.name, "auto"), (QWEN3_FP8.name, "q4_k_m"), ("qwen2-awq", "auto"), ("llama-gptq-actorder", "auto")],
)
def test_it_uses_none_of_the_converters_kernels(name, outtype, monkeypatch, out):
    source = fixture(name)
    gguf_tools.convert(source, out, outtype=outtype, sync=False)
    called, call = set(), Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda kernel, *more: called.add(kernel.name) or call(kernel, *more))
    assert_sound(source, out)
    modules = {name.rpartition(".")[0] for name in called}
    assert modules
    assert all(module.startswith("gguf_tools.kernels.verify_") for module in modules)
    for module in map(import_module, modules):
        imported = re.findall(r"from gguf_tools\.(\S+) import", Path(module.__file__).read_text())
        assert all(name.startswith(("kernels.jit", "kernels.vectors", "kernels.verify_")) for name in imported)


def test_memory_does_not_grow_with_the_tensors(tmp_path, out):
    peaks = []
    for width in 4096, 32768:
        source = sparse_llama(tmp_path / str(width), intermediate_size=width, num_hidden_layers=1)
        gguf_tools.convert(source, out, sync=False)
        tracemalloc.start()
        assert_sound(source, out, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + (2 << 20)


def test_progress_cancelling_and_the_result(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    reports, cancel = [], threading.Event()
    result = assert_sound(LLAMA, out, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports)
    assert reports[-1][0] == reports[-1][1] > 0
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(gguf_tools.CancelledError):
        gguf_tools.verify(LLAMA, out, progress=lambda *_: cancel.set(), cancel=cancel)
