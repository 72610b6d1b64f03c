import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import gguf_tools
from tests.support.command import COMMAND, assert_refused, run
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, ROOT, need_downloads, writable_copy
from tests.support.files import edit_json, gguf_metadata, write_tensors
from tests.support.hub import TOKEN, assert_converted
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised

WEIGHT_BYTES = sum(path.stat().st_size for path in LLAMA.glob("*.safetensors"))


def test_a_hub_id_is_downloaded_once_and_then_works_offline(hub, convert, out):
    first = convert("acme/tiny")
    assert_converted(first, out)
    assert "Downloading" in first.stderr
    metadata, content = gguf_metadata(out), out.read_bytes()
    assert metadata["general.source.huggingface.repository"] == "acme/tiny"
    assert metadata["gguf_tools.source.revision"] == hub.commit
    assert not {"reference.npz", "tokens.json"} & set(hub.cached())

    hub.requests.clear()
    for settings, hub.dropped_listings in ({}, 0), ({"HF_HUB_OFFLINE": "1"}, 0), ({}, 100):
        out.unlink()
        assert convert("acme/tiny", **settings).returncode == 0
        assert (hub.requests, out.read_bytes()) == ([], content)


def test_a_revision_is_followed(hub, convert, out):
    commit = hub.add("acme/tiny", QWEN2, "v2")
    hub.lists_sizes = False  # as on a mirror
    assert_converted(convert("acme/tiny@v2"), out, QWEN2)
    assert gguf_metadata(out)["gguf_tools.source.revision"] == commit
    assert_refused(convert("acme/tiny@v3"), "no revision v3")


def test_a_refusal_and_a_dry_run_need_only_the_headers(hub, convert):
    assert_refused(convert("acme/tiny", "--set", "num_hidden_layers=3"), "model.layers.2", "is missing")
    assert convert("acme/tiny", "--dry-run").returncode == 0
    assert 0 < hub.sent(".safetensors") < WEIGHT_BYTES / 20
    assert not any(name.endswith(".safetensors") for name in hub.cached())


def test_files_that_the_plan_does_not_need_are_not_downloaded(hub, convert, tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    write_tensors(folder / "extra.safetensors", {"value_head.weight": np.ones((256, 256), np.float32)})
    with edit_json(folder, "model.safetensors.index.json") as index:
        index["weight_map"]["value_head.weight"] = "extra.safetensors"
    for name in "pytorch_model.bin", "consolidated.safetensors":
        (folder / name).write_bytes(bytes(1000))
    hub.add("acme/full", folder)
    assert_converted(convert("acme/full", "--drop", "value_head"), out)
    assert hub.sent("extra.safetensors") < 1000
    assert hub.sent(("pytorch_model.bin", "consolidated.safetensors")) == 0


def test_a_gated_model_needs_the_token_which_only_the_hub_sees(hub, convert, out):
    hub.gated.add("acme/tiny")
    for flags in (), ("--stream",):
        assert_refused(convert("acme/tiny", *flags), "is gated", "HF_TOKEN")
    assert_converted(convert("acme/tiny", "--stream", HF_TOKEN=TOKEN), out)
    assert hub.tokens_at_storage == 0


def test_what_is_not_there_is_named(convert):
    assert_refused(convert("acme/tinny"), "acme/tinny: does not exist, either as a path or as a model on the hub")
    assert_refused(convert("acme/tiny", HF_HUB_OFFLINE="1"), "does not exist as a path", "HF_HUB_OFFLINE")


@pytest.mark.parametrize("path", ["tiny", "./acme/tiny", "models/tiny", "acme/tiny/more", "acme/tiny.gguf"])
def test_a_mistyped_path_is_not_taken_to_the_hub(path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf_tools.sources.hub.repository", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(gguf_tools.SourceError, match=r"does not exist\."):
        gguf_tools.plan(path)


def test_streaming_stores_nothing_and_reads_each_byte_about_once(hub, convert, out):
    assert_converted(convert("acme/tiny", "--stream"), out)
    assert not (hub.home / "hub").exists()
    assert WEIGHT_BYTES <= hub.sent(".safetensors") < 1.2 * WEIGHT_BYTES


def test_streaming_outlasts_dropped_connections_and_expired_addresses(hub, convert, out):
    def fault(number):
        hub.signature = number // 40
        return {1: "drop", 3: "cut", 5: 503, 6: "cut", 8: 429}.get(number % 11)

    hub.add("acme/experts", MIXTRAL)
    hub.fault, hub.dropped_listings = fault, 2
    assert_converted(convert("acme/experts", "--stream"), out, MIXTRAL)
    assert hub.signature > 1
    for runtime in promised("b9222"):
        assert error_against_fixture(runtime, out, MIXTRAL) <= PASSING_NMSE


def test_a_hub_that_stays_down_leaves_the_old_file(hub, convert, out):
    out.write_bytes(b"GGUF of yesterday")
    hub.fault = lambda number: 503 if number > 40 else None
    done = convert("acme/tiny", "--stream")
    assert_refused(done, "HTTP 503")
    assert "Writing" in done.stderr
    assert [path.read_bytes() for path in out.parent.glob("*gguf*")] == [b"GGUF of yesterday"]


def test_a_hub_without_ranges_is_not_misread(hub, convert):
    hub.serves_ranges = False
    assert_refused(convert("acme/tiny", "--stream"), "did not send the range")


def test_a_stalled_download_can_be_interrupted(hub, convert, out):
    convert("acme/tiny", "--dry-run")
    planning = hub.weight_requests
    hub.fault = lambda number: "stall" if number > 2 * planning else None
    with subprocess.Popen([*COMMAND, "acme/tiny", out], env=hub.environment(), stderr=subprocess.PIPE) as process:
        while hub.weight_requests <= 2 * planning and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
        assert process.wait(8) == 128 + signal.SIGTERM
    assert not list(out.parent.glob("*gguf*"))


def test_the_library_reports_one_progress_for_download_and_writing_and_prints_nothing(hub, out):
    script = """
import json, sys, threading, gguf_tools
calls = []
gguf_tools.convert("acme/tiny", sys.argv[1], progress=lambda *call: calls.append([*call, threading.get_ident()]))
print(json.dumps(calls))
"""
    done = subprocess.run([sys.executable, "-c", script, out], env=hub.environment(), capture_output=True, text=True)
    assert done.stderr == ""
    counts, totals, threads = zip(*json.loads(done.stdout), strict=True)
    assert list(counts) == sorted(counts)
    assert set(totals) == {counts[-1]} == {WEIGHT_BYTES + out.stat().st_size}
    assert len(set(threads)) == 1


def test_the_drop_in_names_a_remote_model_as_llama_cpp_does(hub, tmp_path):
    command = [sys.executable, ROOT / "convert.py", "acme/tiny", "--remote"]
    done = subprocess.run(command, env=hub.environment(), cwd=tmp_path, capture_output=True, text=True)
    assert_converted(done, tmp_path / "acme-tiny-nvfp4.gguf")
    assert gguf_metadata(tmp_path / "acme-tiny-nvfp4.gguf")["general.name"] == "acme/tiny"
    assert hub.cached() == []


def test_a_batch_converts_again_only_when_the_branch_has_moved(hub, tmp_path):
    def status():
        done = run("batch", "acme/tiny", "--out-dir", tmp_path, "--json", env=hub.environment())
        return json.loads(done.stdout)["jobs"][0]["status"]

    assert [status(), status()] == ["converted", "up to date"]
    hub.add("acme/tiny", writable_copy(LLAMA, tmp_path))
    assert status() == "converted"


def test_a_public_model_is_planned_from_the_real_hub(out):
    need_downloads()
    report = gguf_tools.plan("HuggingFaceTB/SmolLM2-135M-Instruct", out, stream=True)
    assert (report.architecture, len(report.tensors)) == ("llama", 272)
