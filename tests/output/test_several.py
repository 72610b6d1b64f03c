"""Several outputs come from one read, each with the bytes of a run on its own."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import gguf_tools
from gguf_tools import Job, OptionError, UnsupportedError
from gguf_tools.output import render
from tests.support.corpus import LLAMA, MIXTRAL, QWEN3_FP8, fixture, writable_copy
from tests.support.files import edit_tensors
from tests.support.in_process import run_here
from tests.support.made import tower_model, zoo_model
from tests.support.reads import count_reads, stored_bytes

TYPES = ["q4_k_m", "q6_k", "q8_0", "f16"]


def assert_as_alone(source, reports, outtypes, out, **options):
    for report, outtype in zip(reports, outtypes, strict=True):
        alone = gguf_tools.convert(source, out, outtype=outtype, sync=False, **options)
        assert [path.read_bytes() for path in report.outputs] == [path.read_bytes() for path in alone.outputs], outtype


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (lambda: MIXTRAL, {"target": "portable"}),
        (lambda: LLAMA, {"split_max_size": "600K"}),
        (lambda: QWEN3_FP8, {}),
        (lambda: fixture("mistral3-hf-fp8-static"), {"target": "latest"}),
        (lambda: zoo_model("gpt2"), {}),
        (lambda: zoo_model("qwen3_next", "nvfp4"), {"target": "portable"}),
    ],
    ids=["folded", "kept", "block FP8", "kept or decoded", "transposed", "columns moved"],
)
def test_each_file_is_that_of_a_run_on_its_own(source, options, tmp_path, out, monkeypatch):
    monkeypatch.setattr("gguf_tools.output.chunks.CHUNK_BYTES", 50_000)
    outtypes = [*TYPES, "nvfp4"]
    report = gguf_tools.convert(source(), tmp_path / "new", outtype=outtypes, sync=False, **options)
    assert_as_alone(source(), (report, *report.others), outtypes, out, **options)


@pytest.mark.parametrize("source", [LLAMA, QWEN3_FP8], ids=lambda folder: folder.name)
def test_they_read_no_more_than_one_does(source, tmp_path, out, monkeypatch):
    reads = count_reads(monkeypatch)
    gguf_tools.convert(source, out, sync=False)
    alone = reads.total()
    gguf_tools.convert(source, tmp_path, outtype=TYPES, sync=False)
    assert reads.total() - alone <= alone < 1.15 * stored_bytes(source)


def test_a_tensor_that_two_mixes_share_is_searched_once(tmp_path, monkeypatch):
    searched, search = [], render.search
    monkeypatch.setattr(render, "search", lambda *given: searched.append(given[1].size) or search(*given))
    report = gguf_tools.convert(QWEN3_FP8, tmp_path, outtype="q4_k_m,q4_k_s", sync=False)
    distinct = {(t.name, t.type, t.shape) for each in (report, *report.others) for t in each.tensors if t.type != "F32"}
    assert sum(searched) == sum(rows * columns for _, _, (rows, columns) in distinct)


def test_the_command_and_its_json(tmp_path):
    done = run_here(tower_model("gemma3"), tmp_path / "new", "--outtype", "Q8_0, f16", "--mmproj", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert [each["file_type"] for each in (report, *report["others"])] == ["Q8_0", "F16"]
    assert sorted(map(str, tmp_path.rglob("*.gguf"))) == sorted(
        each["outputs"][0] for each in (report, *report["others"], report["projector"])
    )


def test_a_file_is_no_place_for_them(out):
    with pytest.raises(OptionError, match="Give a folder"):
        gguf_tools.plan(LLAMA, out, outtype=TYPES)


def test_a_batch_reads_a_source_once_and_each_job_still_fails_alone(tmp_path, out, monkeypatch):
    def batch(source):
        jobs = [Job(source, tmp_path / f"{outtype}.gguf", {"outtype": outtype}) for outtype in ("bf16", "f16", "f32")]
        with ThreadPoolExecutor(1) as executor:
            return gguf_tools.convert_many(jobs, executor=executor, sync=False).results

    reads = count_reads(monkeypatch)
    results = batch(QWEN3_FP8)
    assert reads.total() < 1.2 * stored_bytes(QWEN3_FP8)
    assert_as_alone(QWEN3_FP8, [result.report for result in results], ["bf16", "f16", "f32"], out)

    with edit_tensors(folder := writable_copy(QWEN3_FP8, tmp_path)) as tensors:
        tensors["model.embed_tokens.weight"][0, 0] = 1e6
    results = batch(folder)
    assert [result.status for result in results] == ["converted", "failed", "converted"]
    assert isinstance(results[1].error, UnsupportedError)
    assert str(results[1].error).startswith("job 2: model.embed_tokens.weight: has a value too large for F16")
