"""Asking for a projector: by the command, the library, a manifest, the drop-in script and from the hub."""

import json
import os
import subprocess
import sys

import pytest

import gguf_tools
from tests.support.command import assert_refused, run
from tests.support.corpus import ROOT
from tests.support.files import edit_tensors, gguf_data, gguf_metadata, read_tensors, write_tensors
from tests.support.hub import Hub
from tests.support.made import tower_model, zoo_model

DOWN = "model.vision_model.encoder.layers.0.mlp.fc2.weight"


@pytest.fixture
def source():
    return tower_model("idefics3")


def test_both_files_are_what_each_would_be_alone(source, out, mmproj, tmp_path):
    done = run(source, out, "--mmproj", mmproj, "--outtype", "q8_0")
    assert f"Wrote {out}" in done.stdout
    assert f"Wrote {mmproj}" in done.stdout
    assert "Dropped" not in done.stdout

    alone = gguf_tools.convert(source, tmp_path / "alone.gguf", outtype="q8_0")
    assert alone.output.read_bytes() == out.read_bytes()
    assert (alone.projector, "projector" in alone.to_dict()) == (None, False)
    assert ["--mmproj FILE keeps it" in reason for reason in alone.dropped] == [True]
    only = gguf_tools.convert(source, tmp_path / "only.gguf", only_mmproj=True)
    assert only.output.read_bytes() == mmproj.read_bytes()
    assert (only.architecture, only.file_type, gguf_metadata(mmproj)["general.type"]) == ("clip", "F16", "mmproj")


def test_a_folder_gives_the_conventional_name(source, tmp_path):
    report = json.loads(run(source, tmp_path, "--mmproj", tmp_path, "--mmproj-type", "Q8_0", "--json").stdout)
    assert report["projector"]["outputs"] == [str(tmp_path / "mmproj-Idefics3-Q8_0.gguf")]
    assert sorted(map(str, tmp_path.iterdir())) == sorted(report["outputs"] + report["projector"]["outputs"])


def test_a_dry_run_plans_both(source, out, mmproj):
    planned = gguf_tools.plan(source, out, mmproj=mmproj)
    assert list(out.parent.iterdir()) == []
    gguf_tools.convert(source, out, mmproj=mmproj)
    assert (planned.size, planned.projector.size) == (out.stat().st_size, mmproj.stat().st_size)


@pytest.mark.parametrize("damaged", [DOWN, "model.text_model.layers.0.mlp.down_proj.weight"])
def test_they_appear_together_or_not_at_all(damaged, copy_of, tmp_path):
    source, files = copy_of("idefics3"), [tmp_path / "text/a.gguf", tmp_path / "towers/b.gguf"]
    with edit_tensors(source) as tensors:
        tensors[damaged][3, 3] = float("nan")
    for file in files:
        file.parent.mkdir()
        file.write_bytes(b"GGUF of last week")
    assert_refused(run(source, files[0], "--mmproj", files[1]), damaged)
    assert [(list(file.parent.iterdir()), file.read_bytes()) for file in files] == [
        ([file], b"GGUF of last week") for file in files
    ]


def test_beside_a_split_or_a_stream(source, out, mmproj):
    report = gguf_tools.convert(source, out, mmproj=mmproj, split_max_tensors=8)
    assert (len(report.outputs) > 1, report.projector.outputs) == (True, (mmproj,))
    expected = mmproj.read_bytes()
    mmproj.unlink()
    with out.open("wb") as stream:
        gguf_tools.convert(source, stream, mmproj=mmproj)
    assert (mmproj.read_bytes(), gguf_metadata(out)["general.architecture"]) == (expected, "llama")


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--mmproj {out}", "2 times"),
        ("--mmproj {source}/model.safetensors", "one of the inputs"),
        ("--mmproj {source}/config.json", "is no GGUF file"),
        ("--mmproj {mmproj} --only-mmproj", "one of them"),
        ("--mmproj {mmproj} --vocab-only", "--vocab-only"),
        ("--mmproj {mmproj} --mmproj-type q4_k_m", "q8_0"),
        ("--mmproj-type f32", "Add --mmproj"),
        ("--only-mmproj --outtype q4_k_m", "--mmproj-type"),
        ("--only-mmproj --split-max-tensors 3", "split_max_tensors"),
    ],
)
def test_flags_that_cannot_be_honoured(flags, mention, source, out, mmproj):
    done = run(source, out, *flags.format(out=out, source=source, mmproj=mmproj).split())
    assert (bool(done.returncode), done.stderr.count("error: "), mention in done.stderr) == (True, 1, True), done.stderr
    assert list(out.parent.iterdir()) == []


def test_a_model_without_a_tower(out, mmproj):
    with pytest.raises(gguf_tools.OptionError, match="has no tower"):
        gguf_tools.plan(zoo_model("llama"), out, mmproj=mmproj)


def test_any_other_tower_is_refused_by_name(out, mmproj):
    with pytest.raises(gguf_tools.UnsupportedError, match="the audio tower of Voxtral is not supported"):
        gguf_tools.plan(zoo_model("voxtral"), out, mmproj=mmproj)


def test_a_batch_makes_the_projector_again_if_it_is_gone(source, tmp_path):
    manifest = tmp_path / "jobs.toml"
    manifest.write_text(f"out_dir = 'made'\n[[job]]\nsource = '{source}'\nout = 'a.gguf'\nmmproj = 'eyes/b.gguf'\n")

    def status():
        return json.loads(run("batch", manifest, "--json", check=True).stdout)["jobs"][0]["status"]

    assert [status(), status()] == ["converted", "up to date"]
    (tmp_path / "made/eyes/b.gguf").unlink()
    assert status() == "converted"


def test_two_jobs_cannot_share_a_projector(source, tmp_path, mmproj):
    jobs = [gguf_tools.Job(source, tmp_path / name, {"mmproj": mmproj}) for name in ("a.gguf", "b.gguf")]
    first, second = gguf_tools.convert_many(jobs, dry_run=True).results
    assert (first.status, second.status) == ("planned", "failed")
    assert "also the output of job 1" in str(second.error)


@pytest.mark.parametrize(
    ("flags", "name"),
    [([], "mmproj-Idefics3-F16.gguf"), (["--outtype", "q8_0", "--outfile", "eyes-{ftype}.gguf"], "eyes-q8_0.gguf")],
)
def test_the_drop_in_writes_only_the_projector(flags, name, copy_of):
    source = copy_of("idefics3")
    subprocess.run([sys.executable, ROOT / "convert.py", source, "--mmproj", *flags], cwd=source, check=True)
    assert [path.name for path in source.glob("*.gguf")] == [name]
    assert gguf_tools.verify(source, source / name).ok


@pytest.mark.parametrize(
    ("case", "flags", "needed"),
    [
        ("idefics3", ["--only-mmproj"], ["tower"]),
        ("idefics3", ["--mmproj", "eyes.gguf"], ["embedding", "rest", "tower"]),
        ("idefics3", [], ["embedding", "rest"]),
        ("mistral3", ["--only-mmproj"], ["embedding", "tower"]),  # for the token that ends each line
    ],
)
def test_the_hub_gives_only_the_shards_that_are_needed(case, flags, needed, copy_of, out, tmp_path):
    source, shards = copy_of(case), {}
    for name, values in read_tensors(source).items():
        is_tower = any(word in name for word in ("vision_", "connector", "projector"))
        shard = "tower" if is_tower else "embedding" if "embed_tokens" in name else "rest"
        shards.setdefault(f"{shard}.safetensors", {})[name] = values
    (source / "model.safetensors").unlink()
    for file, tensors in shards.items():
        write_tensors(source / file, tensors)
    places = {name: file for file, tensors in shards.items() for name in tensors}
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    hub = Hub(tmp_path / "home")
    try:
        hub.add("acme/eyes", source)
        run("acme/eyes", out, *flags, env=hub.environment(), cwd=out.parent, check=True)
    finally:
        hub.close()
    assert [os.path.splitext(name)[0] for name in hub.cached() if name.endswith(".safetensors")] == needed
    expected = gguf_tools.convert(source, tmp_path / "local.gguf", only_mmproj="--only-mmproj" in flags)
    assert gguf_data(out) == gguf_data(expected.output)
