import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

import gguf_tools
from gguf_tools import CancelledError, Job, OutputError, SourceError
from gguf_tools.batch import task
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, writable_copy
from tests.support.files import edit_json, edit_tensors
from tests.support.sparse import sparse_llama


def statuses(report):
    return [result.status for result in report.results]


def on_threads(jobs, **keywords):
    with ThreadPoolExecutor(2) as executor:
        return gguf_tools.convert_many(jobs, executor=executor, sync=False, **keywords)


@pytest.fixture
def outputs(tmp_path):
    return tmp_path / "outputs"


@pytest.fixture
def jobs(tmp_path, outputs):
    """The first is long enough to be caught while it is written."""
    long = sparse_llama(tmp_path / "long", hidden_size=2048, intermediate_size=8192, num_hidden_layers=3)
    yield [Job(source, outputs / f"{source.name}.gguf", {}) for source in (long, LLAMA, QWEN2)]
    (outputs / "long.gguf").unlink(missing_ok=True)


@contextmanager
def killing_the_writer_of(name, folder):
    """Of this test's own child processes, kills the one that has a partial file of this name open."""
    killed, over = [], threading.Event()

    def watch():
        while not killed and not over.wait(0.002):
            for partial in folder.glob(f".{name}*.partial"):
                for child in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        if any(file.path == str(partial) for file in child.open_files()):
                            child.kill()
                            killed.append(child.pid)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    assert len(killed) == 1


def assert_whole(report, outputs):
    for result in report.results:
        if result.status == "converted":
            assert result.report.output.stat().st_size == result.report.size
    assert not list(outputs.glob(".*.partial"))
    again = gguf_tools.convert(LLAMA, outputs / "again.gguf", sync=False).output
    assert report.results[1].report.output.read_bytes() == again.read_bytes()


def test_every_job_is_planned_before_the_first_is_written(tmp_path, outputs):
    with edit_tensors(damaged := writable_copy(LLAMA, tmp_path)) as tensors:
        tensors["model.norm.weight"][0] = float("nan")
    events = []
    report = on_threads(
        [Job(source, f"{outputs}/") for source in (LLAMA, damaged, MIXTRAL, tmp_path / "absent")],
        finished=lambda result: events.append((result.job.source.name, outputs.exists())),
    )
    assert events[0] == ("absent", False)
    assert (statuses(report), report.ok) == (["converted", "failed", "converted", "failed"], False)
    assert isinstance(report.results[1].error, SourceError)
    assert sorted(outputs.glob("*.gguf")) == [report.results[number].report.output for number in (0, 2)]


def test_a_dry_run_writes_nothing(outputs):
    assert statuses(on_threads([Job(LLAMA, outputs / "a.gguf")], dry_run=True)) == ["planned"]
    assert not outputs.exists()


def test_two_jobs_cannot_share_an_output(out):
    report = on_threads([Job(LLAMA, out), Job(QWEN2, f"{out.parent}/./{out.name}")])
    assert statuses(report) == ["converted", "failed"]
    assert isinstance(report.results[1].error, OutputError)


def test_a_bug_in_one_job_spares_the_others(outputs, monkeypatch):
    plan = task.parse_outputs
    monkeypatch.setattr(task, "parse_outputs", lambda options: plan(options) if options else 1 / 0)
    report = on_threads([Job(LLAMA, outputs / "a.gguf"), Job(LLAMA, outputs / "b.gguf", {"outtype": "bf16"})])
    assert statuses(report) == ["failed", "converted"]
    assert "ZeroDivisionError" in str(report.results[0].error)


def change_a_weight(folder, options, outputs, monkeypatch):
    shard = max(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x11")
    os.utime(shard, ns=(0, 10**18))


def change_only_a_tensor_through_the_config(folder, options, outputs, monkeypatch):
    with edit_json(folder) as config:
        config["rope_parameters"]["low_freq_factor"] = 2.0


def change_the_template(folder, options, outputs, monkeypatch):
    (folder / "chat_template.jinja").write_text("{{ new }}")


def change_an_option(folder, options, outputs, monkeypatch):
    options["target"] = "latest"


def change_the_version(folder, options, outputs, monkeypatch):
    monkeypatch.setattr("gguf_tools.metadata.provenance.__version__", "99")


def remove_a_file_of_the_split(folder, options, outputs, monkeypatch):
    outputs[-1].unlink()


def cut_an_output(folder, options, outputs, monkeypatch):
    os.truncate(outputs[0], 100)


@pytest.mark.parametrize(
    "change",
    [
        change_a_weight,
        change_only_a_tensor_through_the_config,
        change_the_template,
        change_an_option,
        change_the_version,
        remove_a_file_of_the_split,
        cut_an_output,
    ],
)
def test_only_what_is_out_of_date_is_converted_again(change, tmp_path, monkeypatch):
    folder = writable_copy(LLAMA, tmp_path)
    job = Job(folder, folder, {"split_max_tensors": 30})
    outputs = on_threads([job]).results[0].report.outputs
    written = [path.stat().st_ino for path in outputs]
    assert statuses(on_threads([job])) == ["up to date"]
    assert [path.stat().st_ino for path in outputs] == written

    change(folder, job.options, outputs, monkeypatch)
    assert [statuses(on_threads([job])) for _ in range(2)] == [["converted"], ["up to date"]]
    assert statuses(on_threads([job], force=True)) == ["converted"]


def test_a_killed_worker_fails_only_its_job(jobs, outputs):
    with killing_the_writer_of("long", outputs):
        report = gguf_tools.convert_many(jobs, sync=False, resume=False)
    assert statuses(report) == ["failed", "converted", "converted"]
    assert "killed by signal 9" in str(report.results[0].error)
    assert_whole(report, outputs)


def test_a_broken_process_pool_does_not_end_the_batch(jobs, outputs):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, killing_the_writer_of("long", outputs):
        report = gguf_tools.convert_many(jobs, executor=pool, sync=False)
    assert statuses(report) == ["converted"] * 3
    assert_whole(report, outputs)


def test_a_dask_cluster_with_a_worker_killed(jobs, outputs, tmp_path):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        with killing_the_writer_of("long", outputs):
            report = gguf_tools.convert_many(jobs, executor=client.get_executor(), sync=False)
        assert statuses(report) == ["converted"] * 3
        assert statuses(gguf_tools.convert_many(jobs, executor=client.get_executor())) == ["up to date"] * 3
    assert_whole(report, outputs)


def test_cancelling_stops_the_workers_and_keeps_what_is_finished(jobs, outputs):
    cancel, children = threading.Event(), psutil.Process().children()

    def progress(done, total):
        if list(outputs.glob(".long*.partial")):
            cancel.set()

    with pytest.raises(CancelledError):
        gguf_tools.convert_many([jobs[1], jobs[0], jobs[2]], resume=False, progress=progress, cancel=cancel)
    assert psutil.Process().children() == children
    assert not list(outputs.glob(".*.partial"))
    assert statuses(on_threads(jobs[1:2])) == ["up to date"]


def test_a_source_rewritten_with_its_old_size_and_time_is_converted_again(tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    jobs, shard = [gguf_tools.Job(folder, out)], folder / "model-00001-of-00004.safetensors"
    assert [gguf_tools.convert_many(jobs, sync=False).results[0].status for _ in "12"] == ["converted", "up to date"]
    before = shard.stat()
    shard.write_bytes(shard.read_bytes())
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert gguf_tools.convert_many(jobs, sync=False).results[0].status == "converted"
