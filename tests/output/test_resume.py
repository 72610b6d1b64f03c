"""Interrupted work is kept, trusted only if it is the same work, and ends in the bytes of an unbroken run."""

import errno
import io
import json
import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

import gguf_tools
from gguf_tools import CancelledError, Job, OptionError, OutputError, SourceError, UnsupportedError
from tests.support.corpus import LLAMA, QWEN2, QWEN3_FP8, ROOT, writable_copy
from tests.support.files import edit_tensors
from tests.support.hub import Hub
from tests.support.reads import contents, count_reads, stored_bytes


@pytest.fixture
def out(tmp_path):
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs/out.gguf"


def interrupted(source, out, share=0.8, **options):
    """By an error in reading, once this share of the source has been read."""

    def fail(count):
        if count > share * stored_bytes(source):
            raise SourceError("The line: is down.", code="network")

    with pytest.MonkeyPatch.context() as patch:
        count_reads(patch, fail)
        with pytest.raises(SourceError, match="is down"):
            gguf_tools.convert(source, out, resume=True, threads=1, **options)


def assert_whole(source, out, **options):
    whole = gguf_tools.convert(source, out.parent.with_name("whole.gguf"), sync=False, **options)
    assert contents(out.parent) == {out.name: whole.output.read_bytes()}
    return whole


def test_a_hundred_kills_always_end_in_the_right_bytes(tmp_path):
    command = [sys.executable, "-m", "tests.support.kills", QWEN2, tmp_path, "100"]
    runs = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert [run for run in runs if not run["is_right"]] == []
    assert {run["kind"] for run in runs if run.get("resumed")} == {"single", "split", "several"}


def test_only_what_is_missing_is_read_and_the_report_is_whole(out, monkeypatch):
    interrupted(LLAMA, out, target="portable")
    assert not any(data.startswith(b"GGUF") or name.endswith(".gguf") for name, data in contents(out.parent).items())
    reads, ticks = count_reads(monkeypatch), []
    report = gguf_tools.convert(LLAMA, out, target="portable", resume=True, progress=lambda *tick: ticks.append(tick))
    assert reads.total() < 0.4 * stored_bytes(LLAMA)
    assert 0.6 * report.size < report.resumed < ticks[0][0]
    assert report.tensors == assert_whole(LLAMA, out, target="portable").tensors
    assert any(tensor.error for tensor in report.tensors)


def test_a_check_of_a_whole_tensor_counts_the_earlier_work(tmp_path, out):
    with edit_tensors(folder := writable_copy(QWEN3_FP8, tmp_path)) as tensors:
        tensors["model.layers.0.mlp.up_proj.weight_scale_inv"] *= 1e-7
    interrupted(folder, out, 0.7, outtype="f16")
    with pytest.raises(UnsupportedError, match="too small for F16"):
        gguf_tools.convert(folder, out, outtype="f16", resume=True)
    assert contents(out.parent) == {}  # no rerun could use that work


def touch_a_shard(folder, out, options, monkeypatch):
    os.utime(max(folder.glob("*.safetensors")), ns=(0, 10**18))
    return "the source has changed"


def change_an_option(folder, out, options, monkeypatch):
    options["target"] = "portable"
    return "other options"


def upgrade(folder, out, options, monkeypatch):
    monkeypatch.setattr("gguf_tools.pipeline.fingerprints.__version__", "99")
    return "another version"


def remove_the_data(folder, out, options, monkeypatch):
    max(out.parent.iterdir(), key=lambda path: path.stat().st_size).unlink()
    return "missing or cut short"


def tear_the_record(folder, out, options, monkeypatch):
    (record,) = out.parent.glob(".*.record.partial")
    record.write_bytes(record.read_bytes().replace(b'"chunks": ', b'"chunks": 1'))
    return "its record is damaged"


@pytest.mark.parametrize("change", [tear_the_record, touch_a_shard, change_an_option, upgrade, remove_the_data])
def test_other_work_starts_again_and_says_why(change, tmp_path, out, monkeypatch):
    interrupted(folder := writable_copy(LLAMA, tmp_path), out)
    why = change(folder, out, options := {}, monkeypatch)
    report = gguf_tools.convert(folder, out, resume=True, **options)
    assert report.resumed == 0
    assert why in report.warnings[-1]
    assert_whole(folder, out, **options)


def test_a_run_without_the_flag_clears_the_kept_work(out):
    interrupted(LLAMA, out)
    assert gguf_tools.convert(LLAMA, out).resumed == 0
    assert_whole(LLAMA, out)


def test_a_full_disk_keeps_the_work(out, monkeypatch):
    class File(io.FileIO):
        def write(self, data):
            if self.tell() > 500_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    with monkeypatch.context() as patch:
        patch.setattr(io, "FileIO", File)
        with pytest.raises(OutputError) as refusal:
            gguf_tools.convert(LLAMA, out, resume=True)
    assert (refusal.value.code, refusal.value.retryable) == ("disk_full", True)
    assert gguf_tools.convert(LLAMA, out, resume=True).resumed > 0
    assert_whole(LLAMA, out)


def test_nothing_is_trusted_after_a_failed_sync(out, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fsync(_):
        if failures:
            raise failures.pop()

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OutputError):
            gguf_tools.convert(LLAMA, out, resume=True)
    assert contents(out.parent) == {}


def test_two_runs_cannot_share_the_work(out):
    def meanwhile(*_):
        if not refusals:
            with pytest.raises(OutputError, match="another run") as refusal:
                gguf_tools.convert(LLAMA, out, resume=True)
            refusals.append(refusal.value.code)

    refusals = []
    gguf_tools.convert(LLAMA, out, resume=True, progress=meanwhile)
    assert refusals == ["busy"]
    assert_whole(LLAMA, out)


def test_a_cancelled_run_is_taken_up_by_a_batch(out, monkeypatch):
    cancel = threading.Event()

    def halfway(count):
        if count > stored_bytes(LLAMA) / 2:
            cancel.set()
            threading.Event().wait(0.2)

    with monkeypatch.context() as patch:
        count_reads(patch, halfway)
        with pytest.raises(CancelledError):
            gguf_tools.convert(LLAMA, out, resume=True, cancel=cancel)
    assert gguf_tools.convert_many([Job(LLAMA, out)]).results[0].report.resumed > 0


def test_a_stream_from_the_hub_fetches_little_more_than_is_missing(tmp_path, out, monkeypatch):
    monkeypatch.setattr("gguf_tools.sources.hub.retries.PAUSES", (0,))
    options = {"stream": True, "resume": True, "threads": 1}
    with closing(Hub(tmp_path / "home")) as hub, hub.in_this_process():
        hub.add("acme/tiny", LLAMA)
        gguf_tools.plan("acme/tiny", stream=True)
        planning = hub.sent(".safetensors")
        hub.fault = lambda _: 404 if hub.sent(".safetensors") > 2 * planning + 0.7 * stored_bytes(LLAMA) else None
        with pytest.raises(SourceError):
            gguf_tools.convert("acme/tiny", out, **options)
        hub.fault, hub.requests = lambda _: None, []
        report = gguf_tools.convert("acme/tiny", out, **options)
        assert hub.sent(".safetensors") - planning < 1.3 * (report.size - report.resumed) < 0.6 * report.size


def test_what_cannot_be_found_again_is_refused():
    with pytest.raises(OptionError, match="is a stream"):
        gguf_tools.convert(LLAMA, io.BytesIO(), resume=True)
    with pytest.raises(OptionError, match="in memory"):
        gguf_tools.convert(gguf_tools.InMemory({}, LLAMA), resume=True)
