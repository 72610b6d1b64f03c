"""One model in parts: by separate runs, and on an executor's workers."""

import json
import multiprocessing
import os
import shutil
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

import gguf_tools
from gguf_tools import CancelledError, Job, OptionError, OutputError, SourceError
from gguf_tools.pipeline import cluster
from tests.support.cluster import dask_client
from tests.support.corpus import LLAMA, writable_copy
from tests.support.files import edit_tensors
from tests.support.hub import Hub
from tests.support.in_process import run_here
from tests.support.reads import contents, count_reads, stored_bytes
from tests.support.sparse import sparse_llama

SPLIT = {"split_max_tensors": 5, "target": "portable"}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs/out.gguf"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return gguf_tools.convert(LLAMA, tmp_path_factory.mktemp("whole") / "out.gguf", sync=False, **SPLIT)


def test_the_parts_are_a_single_runs_files_and_share_its_reads(whole, tmp_path, out, monkeypatch):
    monkeypatch.setattr("gguf_tools.pipeline.fingerprints._samples", lambda _: ())  # which cover all of a tiny model
    single = gguf_tools.convert(LLAMA, tmp_path / "out.gguf", sync=False, **SPLIT)
    reads = count_reads(monkeypatch)
    gguf_tools.plan(LLAMA, **SPLIT)
    planning = reads.total()
    reports = [gguf_tools.convert(LLAMA, out, part=(number, 3), sync=False, **SPLIT) for number in (3, 1, 2)]
    assert contents(out.parent) == {path.name: path.read_bytes() for path in single.outputs}
    assert sorted(path for report in reports for path in report.outputs) == sorted(out.parent.iterdir())
    assert reads.total() - 4 * planning <= stored_bytes(LLAMA)


def test_a_copy_of_the_source_gives_the_same_part(whole, tmp_path, out):
    done = run_here(
        writable_copy(LLAMA, tmp_path, LLAMA.name),
        out,
        "--part",
        "2/3",
        "--split-max-tensors",
        5,
        "--target",
        "portable",
    )
    assert done.returncode == 0, done.stderr
    assert 0 < len(contents(out.parent)) < len(whole.outputs)
    assert contents(out.parent).items() <= contents(whole.output.parent).items()


def test_the_shares_are_even(tmp_path):
    folder = sparse_llama(tmp_path / "model", hidden_size=1024, intermediate_size=4096, num_hidden_layers=40)
    arguments = folder, tmp_path, "--split-max-size", "30M", "--dry-run", "--json"
    sizes = [json.loads(run_here(*arguments, "--part", f"{number}/8").stdout)["size"] for number in (1, 8)]
    assert max(sizes) < 1.15 * min(sizes)


@pytest.mark.parametrize("difference", ["option", "weights"])
def test_a_mix_is_refused_in_writing_and_in_reading(difference, tmp_path, out):
    folder, options = writable_copy(LLAMA, tmp_path), dict(SPLIT)
    with edit_tensors(folder):
        pass
    gguf_tools.convert(folder, out, part="1/2", sync=False, **options)
    if difference == "option":
        options["model_name"] = "Other"
    else:
        with edit_tensors(folder) as tensors:
            tensors["model.norm.weight"][0] += 1
    before = contents(out.parent)
    with pytest.raises(OutputError, match="another revision") as refusal:
        gguf_tools.convert(folder, out, part="2/2", sync=False, **options)
    assert (refusal.value.code, contents(out.parent)) == ("parts_differ", before)

    for path in gguf_tools.convert(folder, tmp_path / "out.gguf", part="2/2", sync=False, **options).outputs:
        shutil.move(path, out.parent)
    with pytest.raises(SourceError, match="different revisions or options"):
        gguf_tools.inspect(min(out.parent.iterdir()))


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"part": "0/8"}, "the first is 1/8"),
        ({"part": "3"}, "is no part"),
        ({"part": "1/2"}, "--split-max-size"),
        ({"part": "1/2", "card": True, **SPLIT}, "--card"),
        ({"parts": 2}, "executor"),
        ({"executor": "dask"}, "executor"),
    ],
)
def test_what_makes_no_parts_is_refused(options, mention, out):
    with pytest.raises(OptionError, match=mention):
        gguf_tools.convert(LLAMA, out, **options)


def test_an_executor_gives_one_report_and_retries_what_may_pass(whole, out, monkeypatch):
    def fail_once(count):
        if count > 2 * stored_bytes(LLAMA) and failures:
            raise failures.pop()

    failures, ticks = [SourceError("The line: is down.", code="network")], []
    monkeypatch.setattr(cluster, "PAUSES", (0, 0))
    monkeypatch.chdir(out.parent)
    count_reads(monkeypatch, fail_once)
    with ThreadPoolExecutor(2) as executor:
        report = gguf_tools.convert(
            LLAMA, out.name, executor=executor, parts=3, progress=lambda *tick: ticks.append(tick), **SPLIT
        )
    assert (contents(out.parent), failures) == (contents(whole.output.parent), [])
    assert (report.tensors, report.size, ticks[-1]) == (whole.tensors, whole.size, (whole.size, whole.size))


def test_one_parts_refusal_leaves_nothing(tmp_path, out):
    with edit_tensors(folder := writable_copy(LLAMA, tmp_path)) as tensors:
        tensors["model.norm.weight"][0] = float("nan")
    with ThreadPoolExecutor(1) as executor, pytest.raises(SourceError, match="NaN"):
        gguf_tools.convert(folder, out, executor=executor, parts=3, **SPLIT)
    assert contents(out.parent) == {}


def test_a_worker_that_sees_another_source_is_refused(tmp_path, out):
    class Changing(ThreadPoolExecutor):
        def submit(self, *task):
            (folder / "chat_template.jinja").write_text("{{ new }}")
            return super().submit(*task)

    folder = writable_copy(LLAMA, tmp_path)
    with Changing(1) as executor, pytest.raises(OutputError, match="not the same on a worker"):
        gguf_tools.convert(folder, out, executor=executor, parts=2, **SPLIT)


def test_a_broken_pool_does_not_end_it(whole, out, monkeypatch):
    def kill(*_):
        for worker in multiprocessing.active_children():
            if worker.pid in pool._processes:
                worker.kill()

    monkeypatch.setattr(cluster, "PAUSES", (0, 0))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        gguf_tools.convert(LLAMA, out, executor=pool, parts=2, progress=kill, **SPLIT)
    assert contents(out.parent) == contents(whole.output.parent)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_dask_cluster_loses_a_worker_and_is_cancelled(tmp_path, out):
    def kill_a_writer(done, total):
        for worker in map(psutil.Process, pids if done and not killed else ()):
            if any(file.path.startswith(str(out.parent)) for file in worker.open_files()):
                killed.append(worker.kill())
                return

    def cancel_when_writing(*_):
        if list(out.parent.glob(".*.record.partial")):
            cancel.set()

    killed, cancel = [], threading.Event()
    with closing(Hub(tmp_path / "home")) as hub, hub.in_this_process(), dask_client(hub, tmp_path, 2) as client:
        hub.add("acme/tiny", LLAMA)
        whole = gguf_tools.convert("acme/tiny", tmp_path / out.name, stream=True, sync=False, **SPLIT)
        pids, hub.bytes_per_second = client.run(os.getpid).values(), stored_bytes(LLAMA) / 8
        report = gguf_tools.convert("acme/tiny", out, executor=client, threads=1, progress=kill_a_writer, **SPLIT)
        assert len(killed) == 1
        assert contents(out.parent) == {path.name: path.read_bytes() for path in whole.outputs}
        assert (report.tensors, report.resumed > 0, hub.cached()) == (whole.tensors, True, [])

        stopping = {"threads": 1, "progress": cancel_when_writing, "cancel": cancel}
        before = contents(out.parent)
        with pytest.raises(CancelledError):
            gguf_tools.convert("acme/tiny", out, executor=client, **stopping, **SPLIT)
        wait_until(lambda: not any(client.processing().values()))
        wait_until(lambda: sorted(out.parent.iterdir()) == list(report.outputs))
        assert contents(out.parent) == before

        cancel.clear()
        with pytest.raises(CancelledError):
            gguf_tools.convert_many(
                [Job("acme/tiny", out, {"stream": True})], executor=client.get_executor(), **stopping
            )
        wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))
        assert not out.exists()
