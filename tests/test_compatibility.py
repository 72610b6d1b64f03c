"""What a release offered and stored keeps working. Additions are allowed. tests/released/ is never edited to pass."""

import importlib
import json
import pickle
import shutil
import subprocess
import sys
from functools import cache

import pytest

import gguf_tools
from tests.released.commands import SPLIT, SURFACE, WHOLE, json_commands
from tests.released.surface import public_objects
from tests.support.command import run
from tests.support.corpus import LLAMA, ROOT
from tests.support.files import gguf_metadata
from tests.support.runtimes import PASSING_NMSE, RUNTIMES, error_against_fixture, promised

RELEASES = {path.parent.name: path.parent for path in sorted(SURFACE.parent.glob("*/surface.json"))}
COMMANDS = json_commands(next(iter(RUNTIMES.values())))
# JSON objects whose keys are data, such as a type's name or a reason.
TABLES = "types", "dropped", "schemes", "errors", "problems"

OUTTYPES = "auto", "bf16", "f16", "f32", "q8_0", "nvfp4", "q4_k_m", "q5_k_m", "q6_k", "q4_0"
TARGETS = "b9222", "b8819", "latest", "portable"
# convert.py knows these flags of llama.cpp's script, though its help leaves them out.
UNLISTED_FLAGS = [
    *("--bigendian", "--mmproj", "--mtp", "--dspark", "--ple-only", "--no-ple", "--mistral-format", "--fuse-qkv"),
    *("--disable-mistral-community-chat-template", "--sentence-transformers-dense-modules", "--fuse-gate-up-exps"),
    "--target-model-dir=model",
]


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    """A copy of a release's files, as the current folder."""
    folder = shutil.copytree(RELEASES[request.param], tmp_path / request.param)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return folder


def stored(release, name):
    return json.loads((release / f"{name}.json").read_bytes())


@cache
def todays_facts():
    return set(json.loads(subprocess.check_output([sys.executable, SURFACE, ROOT / "convert.py"]))["facts"])


def keys_of(value, path=""):
    """Every key by its path, and the kind of each value that is not null."""
    if isinstance(value, dict):
        is_table = path.rpartition(".")[2] in TABLES
        paths = {key: f"{path}.{'*' if is_table else key}" for key in value}
        return {*paths.values(), f"{path}: object"}.union(*(keys_of(value[key], paths[key]) for key in value))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(keys_of(each, f"{path}[]") for each in value))
    return set() if value is None else {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def within(old, new):
    """`new`, without the keys that `old` lacks."""
    if isinstance(old, dict):
        return {key: within(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list | tuple):
        return type(old)(within(*pair) for pair in zip(old, new, strict=True))
    return new


def test_the_first_release_is_held():
    assert "0.1.0" in RELEASES


def test_names_parameters_commands_and_flags(release):
    assert [fact for fact in stored(release, "surface")["facts"] if fact not in todays_facts()] == []


def test_names_can_be_imported_from_where_they_were(release):
    for module, names in stored(release, "surface")["homes"].items():
        for name in names:
            assert getattr(importlib.import_module(module), name) is public_objects()[name], (module, name)


def test_values_of_options():
    for options in *({"outtype": each} for each in OUTTYPES), *({"target": each} for each in TARGETS):
        assert gguf_tools.plan(LLAMA, **options).size


def test_flags_that_the_help_leaves_out():
    done = subprocess.run(
        [sys.executable, ROOT / "convert.py", *UNLISTED_FLAGS, "--new"], capture_output=True, text=True
    )
    assert done.stderr.endswith("unrecognized arguments: --new\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_json_keeps_its_keys(name, release):
    old, done = stored(release, f"printed/{name}"), run(*COMMANDS[name])
    assert done.returncode == int(name == "verify-faulty"), done.stderr
    new = json.loads(done.stdout)
    assert new["format"] == old["format"]
    assert sorted(keys_of(old) - keys_of(new)) == []


def test_every_class_is_still_listed(release):
    def classes(listing):
        return {name for family in listing["families"] for name in family["classes"]}

    today = json.loads(run(*COMMANDS["architectures"]).stdout)
    assert classes(stored(release, "printed/architectures")) - classes(today) == set()


@pytest.mark.parametrize("name", ["report", "inspection", "verification", "batch"])
def test_a_pickled_result_opens(name, release):
    result, as_dict = pickle.loads((release / "results.pickle").read_bytes())[name]
    assert within(as_dict, result.to_dict()) == as_dict
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()


@pytest.mark.parametrize(("file", "printed"), [(WHOLE, "convert"), (SPLIT, "split")])
def test_a_file_is_inspected_verified_and_repaired(file, printed, release, out):
    report, inspection = stored(release, f"printed/{printed}"), gguf_tools.inspect(file)
    weights = {each["name"]: (each["type"], each["scale"]) for each in report["tensors"] if "scale" not in each["name"]}
    assert {each.name: (each.type, each.fate == "side tensor") for each in inspection.tensors} == {
        name: (kind, fate == "side tensor") for name, (kind, fate) in weights.items()
    }
    assert ("NVFP4", "side tensor") in weights.values()
    assert inspection.target == report["target"]
    assert gguf_tools.verify("model", file).faults == ()

    for target in "b9222", "portable":
        gguf_tools.convert(file, out, target=target, sync=False)
        assert gguf_tools.verify("model", out).faults == gguf_tools.verify(file, out).faults == ()
        for runtime in promised(target):
            assert error_against_fixture(runtime, out, release / "model") <= PASSING_NMSE, runtime.name


def test_a_file_gets_the_same_verdicts(release):
    old = {each["build"]: each["status"] for each in stored(release, "printed/inspect-file")["builds"]}
    assert old.items() <= {each.build: each.status for each in gguf_tools.inspect(WHOLE).builds}.items()
    assert old["b9222"] == "wrong"


def test_a_profile_is_a_target_of_the_same_name(release, out):
    old, report = (
        stored(release, "printed/dry-run"),
        gguf_tools.convert("model", out, target="profile.json", sync=False),
    )
    assert report.target == gguf_metadata(out)["gguf_tools.target"] == old["target"]
    assert report.scales == old["scales"]
    assert gguf_tools.verify("model", "batch/profiled.gguf", target="profile.json").faults == ()


def test_a_profile_is_replaced(release):
    before = stored(release, "profile")
    assert run(*COMMANDS["probe"], "--output", "profile.json").returncode == 0
    assert list(stored(release, "profile")["scales"]) == ["qwen2"] != list(before["scales"])


def test_a_batch_runs_again_over_its_output_stamp_and_report(release):
    """What another version stamped is converted again, once."""
    files, (old,) = sorted((release / "batch").iterdir()), stored(release, "batch/batch-report")["jobs"]
    assert any(path.suffix == ".stamp" for path in files)
    for status in "converted", "up to date":
        done = run("batch", "jobs.toml", "--no-sync")
        assert done.returncode == 0, done.stderr
        (job,) = stored(release, "batch/batch-report")["jobs"]
        assert job["status"] == status
        for key in "outputs", "target", "file_type", "types":
            assert job["report"][key] == old["report"][key]
    assert sorted((release / "batch").iterdir()) == files
    keys = gguf_metadata(release / "batch/profiled.gguf")
    assert (keys["gguf_tools.version"], keys["general.author"]) == (gguf_tools.__version__, "Ann")
