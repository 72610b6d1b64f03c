import errno
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import gguf_tools
from gguf_tools import CancelledError, OptionError, OutputError, SourceError
from gguf_tools.output import partial
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, writable_copy
from tests.support.files import edit_tensors, gguf_data, gguf_metadata, gguf_tensors
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need, promised
from tests.support.sparse import sparse_llama

THREE = {"split_max_tensors": 20, "sync": False}  # of LLAMA's 50


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def earlier(out):
    """A split of the same names, but other bytes."""
    assert len(gguf_tools.convert(LLAMA, out, outtype="f16", model_name="earlier", **THREE).outputs) == 3
    return contents(out.parent)


@pytest.mark.parametrize(
    "limits", [{"split_max_size": "400K"}, {"split_max_tensors": 1}, {"tensor_first_split": False}], ids=str
)
def test_llama_cpp_runs_a_split(limits, out):
    report = gguf_tools.convert(MIXTRAL, out, sync=False, **limits)
    count = len(report.outputs)
    assert count > 1
    assert sorted(contents(out.parent)) == [f"out-{n:05}-of-{count:05}.gguf" for n in range(1, count + 1)]
    assert report.size == sum(path.stat().st_size for path in report.outputs)
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, report.output, MIXTRAL) <= PASSING_NMSE


@pytest.mark.parametrize("limit", [1000, 60_000, 270_000, 300_000, 1_000_000])
def test_a_file_is_past_the_size_only_for_one_large_tensor(limit, out):
    for path in gguf_tools.convert(LLAMA, out, split_max_size=limit, sync=False).outputs:
        assert path.stat().st_size <= limit or len(gguf_tensors(path)) <= 1


def test_the_limits_on_tensors(out):
    outputs = gguf_tools.convert(LLAMA, out, tensor_first_split=False, **THREE).outputs
    assert [len(gguf_tensors(path)) for path in outputs] == [0, 20, 20, 10]


def test_a_model_within_the_limit_is_one_ordinary_file(out):
    assert gguf_tools.convert(LLAMA, out, split_max_size="50G", sync=False).outputs == (out,)
    assert "split.count" not in gguf_metadata(out)


@pytest.mark.parametrize("size", ["much", "-1G", "", -5])
def test_a_size_that_is_none(size):
    with pytest.raises(OptionError, match="--split-max-size"):
        gguf_tools.plan(LLAMA, split_max_size=size)


def test_llama_cpp_merges_a_split_into_the_unsplit_tensors(out):
    first, merged = gguf_tools.convert(LLAMA, out, **THREE).output, out.with_name("merged.gguf")
    subprocess.run([need("b9222").home / "bin/llama-gguf-split", "--merge", first, merged], check=True)
    assert gguf_data(merged) == gguf_data(gguf_tools.convert(LLAMA, out, sync=False).output)


def test_a_bad_value_in_the_last_file_leaves_the_earlier_split(out, earlier, tmp_path):
    with edit_tensors(folder := writable_copy(LLAMA, tmp_path)) as tensors:
        tensors["model.layers.1.mlp.down_proj.weight_scale"][0, 0] = float("nan")
    with pytest.raises(SourceError, match="down_proj"):
        gguf_tools.convert(folder, out, **THREE)
    assert contents(out.parent) == earlier


def test_nothing_passes_for_gguf_before_all_is_written_and_cancelling_leaves_nothing(out, earlier):
    cancel, starts = threading.Event(), []

    def progress(done, total):
        if done == total:
            starts.extend(content[:4] for name, content in contents(out.parent).items() if name not in earlier)
            cancel.set()

    with pytest.raises(CancelledError):
        gguf_tools.convert(LLAMA, out, progress=progress, cancel=cancel, **THREE)
    assert starts == [bytes(4)] * 3
    assert contents(out.parent) == earlier


@pytest.mark.parametrize("failing", range(6))
@pytest.mark.parametrize("interrupt", [False, True], ids=["error", "interrupt"])
def test_a_failure_at_any_rename_restores_the_earlier_split(failing, interrupt, out, earlier, monkeypatch):
    replace, calls = os.replace, iter(range(100))

    def rename(source, destination):
        is_due = next(calls) == failing
        if is_due and not interrupt:
            raise OSError(errno.EIO, "Input/output error")
        replace(source, destination)
        if is_due:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", rename)
    with pytest.raises(KeyboardInterrupt if interrupt else OutputError):
        gguf_tools.convert(LLAMA, out, **THREE)
    assert contents(out.parent) == earlier


def test_old_and_new_files_never_form_a_model(out, earlier, monkeypatch):
    replace, moments = os.replace, []

    def rename(source, destination):
        replace(source, destination)
        moments.append({name: content for name, content in contents(out.parent).items() if name in earlier})

    monkeypatch.setattr(os, "replace", rename)
    first = gguf_tools.convert(LLAMA, out, **THREE).output.name
    assert [first in moment for moment in moments] == [False] * 5 + [True]
    assert moments[-1] == contents(out.parent) != earlier


def test_two_runs_leave_the_split_of_one(tmp_path):
    def convert_as(name, outtype):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        gguf_tools.convert(QWEN2, folder / "out.gguf", outtype=outtype, dequantize=True, split_max_tensors=3)
        return folder

    alone = [contents(convert_as(outtype, outtype)) for outtype in ("f16", "bf16")]
    for _ in range(3):
        with ThreadPoolExecutor() as threads:
            folder, _ = threads.map(convert_as, ["both"] * 2, ["f16", "bf16"])
        assert contents(folder) in alone


def test_a_later_file_that_is_no_gguf_is_not_replaced(out):
    out.with_name("out-00003-of-00003.gguf").write_text("notes")
    with pytest.raises(OutputError, match="no GGUF"):
        gguf_tools.convert(LLAMA, out, **THREE)


def test_the_room_is_checked_for_all_files_together(tmp_path, out, monkeypatch):
    folder = sparse_llama(tmp_path / "model", num_hidden_layers=20)
    half = gguf_tools.plan(folder).size // 2
    monkeypatch.setattr(partial, "_reserve", lambda file, size: None)  # a disk that cannot reserve
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10 * half, free=half))
    with pytest.raises(OutputError, match="free space"):
        gguf_tools.convert(folder, out, **THREE)
    assert contents(tmp_path) == {}
