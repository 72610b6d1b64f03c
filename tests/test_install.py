"""The package as users get it: outside the checkout, with only its own dependencies."""

import os
import shutil
import subprocess
import sys

import gguf_tools
from tests.support.corpus import QWEN2, ROOT, need_downloads, writable_copy
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, promised

COMPLETE = """
eval "$(gguf-convert --show-completion)"
COMP_WORDS=(gguf-convert model --target po) COMP_CWORD=3
"$(complete -p gguf-convert | sed -E 's/.*-F ([^ ]+).*/\\1/')" gguf-convert
echo "${COMPREPLY[@]}"
"""


def test_the_wheel_and_a_git_url(tmp_path):
    need_downloads()
    project, venv, model = tmp_path / "project", tmp_path / "venv", writable_copy(QWEN2, tmp_path)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH" and "GIT_" not in key}
    environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{environment['PATH']}"

    def call(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(*arguments):
        call(sys.executable, "-m", "pip", "--python", venv / "bin/python", *arguments)

    def assert_converts(out):
        call(venv / "bin/gguf-convert", model, out)
        for runtime in promised("b9222"):
            assert error_against_fixture(runtime, out, QWEN2) <= PASSING_NMSE

    # The working tree, committed or not.
    shutil.copytree(ROOT / "gguf_tools", project / "gguf_tools", ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(os.path.isfile, ROOT.iterdir()):
        if path.name != ".git":
            shutil.copy(path, project)
    git = (
        "git",
        "-C",
        project,
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in ["init"], ["add", "."], ["commit", "-m", "All"]:
        call(*git, *arguments)

    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, project)
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    pip("install", "--no-compile", *tmp_path.glob("*.whl"))
    installed = {path.name for path in venv.glob("lib/*/site-packages/*")}
    assert "gguf_tools" in installed
    assert not installed & {"torch", "transformers", "tests"}
    assert list(venv.glob("lib/*/site-packages/gguf_tools/py.typed"))
    assert_converts(tmp_path / "from-wheel.gguf")
    assert call("gguf-convert", "--version") == f"gguf-convert {gguf_tools.__version__}\n"
    assert call("bash", "-c", COMPLETE) == "portable\n"

    pip("uninstall", "--yes", "gguf-tools")
    pip("install", "--no-compile", f"git+{project.as_uri()}")
    assert_converts(tmp_path / "from-git.gguf")
    shutil.rmtree(venv)
