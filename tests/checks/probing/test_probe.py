import json
import os
import subprocess
import sys
import threading

import pytest

import gguf_tools
from gguf_tools.architectures import all_families
from gguf_tools.checks.probing import RefusedError, find_runtime, probe
from gguf_tools.checks.probing.specimen import PROMPT, Specimen, tiny_model
from gguf_tools.checks.probing.trial import Trial
from gguf_tools.progress import Watch
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA, QWEN2
from tests.support.files import gguf_metadata
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need


@pytest.mark.parametrize(
    ("name", "folder", "source", "architecture", "effect", "slots"),
    [
        ("0.3.21", ".", LLAMA, "llama", "twice", {"attn_output"}),
        ("b9222", "bin", QWEN2, "qwen2", "ignored", {"ffn_gate", "ffn_up", "ffn_down"}),
    ],
)
def test_a_fault_is_found_and_its_profile_avoids_it(name, folder, source, architecture, effect, slots, tmp_path, out):
    runtime, profile = need(name), tmp_path / "profile.json"
    done = run("probe", runtime.home / folder, "--architecture", architecture, "--output", profile)
    assert [architecture, effect, *sorted(slots)] in [line.split() for line in done.stdout.splitlines()], done.stderr

    gguf_tools.convert(source, out, target="latest", sync=False)
    assert error_against_fixture(runtime, out, source) > 0.1
    report = gguf_tools.convert(source, out, target=profile, sync=False)
    assert error_against_fixture(runtime, out, source) <= PASSING_NMSE
    assert {tensor.name.split(".")[2] for tensor in report.tensors if tensor.scale == "folded"} == slots
    assert str(tmp_path) not in gguf_metadata(out)["gguf_tools.target"]
    assert gguf_tools.inspect(out, target=profile).builds[-1].status == "right"


def test_the_installed_package_is_measured_without_importing_it_or_torch():
    script = (
        "import sys, atexit; from gguf_tools.cli import main;"
        "atexit.register(lambda: print(sorted({'torch', 'llama_cpp', 'numba'} & set(sys.modules)), file=sys.stderr));"
        "main(['probe', 'llama-cpp-python', '--architecture', 'qwen2', '--json'])"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(need("0.3.38").home)])}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["scales"]["qwen2"]["ffn_up"] == "once"
    assert done.stderr.splitlines()[-1] == "[]"


def test_a_runtime_that_dies_is_started_again_and_leaves_nothing_behind():
    family = next(family for family in all_families() if family.name == "Qwen2")
    with find_runtime(need("0.3.38").home, Watch()) as runtime:
        trial = Trial(runtime, Specimen(tiny_model(family)))
        runtime._child.kill()
        with pytest.raises(RefusedError):
            runtime.run(runtime.folder / "specimen.gguf", PROMPT)
        assert (trial.logits({}) == trial.plain).all()
        child = runtime._child
    assert child.poll() is not None
    assert not runtime.folder.exists()


def test_it_can_be_cancelled():
    cancel = threading.Event()
    with pytest.raises(gguf_tools.CancelledError):
        probe(need("0.3.38").home, (), Watch(lambda *_: cancel.set(), cancel))


@pytest.mark.parametrize(
    ("name", "content", "mention"),
    [
        ("notes.txt", "", "holds no llama.cpp"),
        ("libllama.so", "not a library", "cannot be run here"),
        ("llama-results", "#!/bin/sh\necho 'error: no CPU' >&2; exit 1", "no CPU"),
        ("llama-results", "#!/bin/sh\nexit 0", "cannot be run here"),
    ],
)
def test_what_is_no_runtime_is_refused(name, content, mention, tmp_path):
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / name).write_text(content)
    (folder / name).chmod(0o755)
    with pytest.raises(gguf_tools.SourceError, match=mention):
        probe(folder, (), Watch())


def test_the_output_replaces_only_a_profile(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert_refused(run("probe", need("0.3.38").home, "--output", tmp_path / "config.json"), "is no profile")
    assert (tmp_path / "config.json").read_text() == "{}"


def test_a_slot_that_only_some_layers_get_right_is_wrong():
    """Kimi Linear's latent attention applies a scale and a pair on its output, and its recurrent layers do not."""
    build = probe(need("0.3.38").home, ["kimi-linear"], Watch())
    assert (build.effects["kimi-linear"]["attn_output"], build.pairs["kimi-linear"]["attn_output"]) == ("ignored",) * 2
