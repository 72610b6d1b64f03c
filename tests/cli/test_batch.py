import json
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.command import COMMAND, assert_refused, run
from tests.support.corpus import LLAMA, QWEN2
from tests.support.sparse import sparse_llama


def test_a_night_and_the_morning_after(tmp_path):
    manifest, outputs = tmp_path / "jobs.toml", tmp_path / "new/outputs"
    manifest.write_text(f"""
        [[job]]
        source = '{QWEN2}'
        output = [{{ out = "a.gguf" }}, {{ out = "b.gguf", target = "portable" }}]
    """)
    night = run("batch", LLAMA, tmp_path / "absent", manifest, "--out-dir", outputs, "--jobs", 2, "--target", "latest")
    assert night.returncode == 1
    assert [line.split()[0] for line in night.stdout.splitlines()[1:5]] == ["converted", "failed", *["converted"] * 2]
    assert night.stdout.endswith("3 converted, 1 failed\n")
    report = json.loads((outputs / "batch-report.json").read_bytes())
    assert [job["report"] and job["report"]["target"] for job in report["jobs"]] == [
        "latest",
        None,
        "latest",
        "portable",
    ]
    assert "absent: does not exist" in report["jobs"][1]["error"]
    assert len(list(outputs.glob("*.gguf"))) == 3

    morning = run("batch", LLAMA, manifest, "--out-dir", outputs, "--target", "latest", "--json")
    assert (morning.returncode, json.loads(morning.stdout)["counts"]["up to date"]) == (0, 3)
    assert morning.stdout == (outputs / "batch-report.json").read_text()


def test_what_would_spoil_the_night_is_refused_first(tmp_path):
    assert run("batch", LLAMA).returncode == 2
    (notes := tmp_path / "notes.json").write_text("{}")
    assert_refused(run("batch", LLAMA, "--out-dir", tmp_path, "--report", notes), "is no report")
    assert list(tmp_path.iterdir()) == [notes]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_and_no_partial_file_outlives_the_command(number, tmp_path):
    source = sparse_llama(tmp_path / "long", hidden_size=4096, intermediate_size=8192, num_hidden_layers=4)
    outputs = tmp_path / "outputs"
    command = [*COMMAND, "batch", source, "--out-dir", outputs, "--no-resume"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not list(outputs.glob(".*.partial")):
            assert process.poll() is None
            time.sleep(0.002)
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(number)
    deadline = time.monotonic() + 60
    while is_alive(worker) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_alive(worker)
    assert list(outputs.iterdir()) == []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
