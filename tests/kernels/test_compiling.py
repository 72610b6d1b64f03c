"""Kernels are compiled when they are first needed, and kept where that is possible."""

import os
import shutil

import gguf_tools
from tests.support.command import run
from tests.support.corpus import LLAMA, ROOT


def test_a_first_run_compiles_only_what_it_needs(tmp_path, out):
    assert run(LLAMA, out, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}).returncode == 0
    assert [path.name.partition("-")[0] for path in tmp_path.rglob("*.nbi")] == ["nvfp4.repack"]


def test_an_install_with_nowhere_to_write_works(tmp_path, out):
    """A file stands wherever a cache folder would go, which stops root too."""
    package = shutil.copytree(
        ROOT / "gguf_tools", tmp_path / "gguf_tools", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = package / "kernels/__pycache__"
    blocked.touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    done = run(LLAMA, out, cwd=tmp_path, env=os.environ | places)
    assert done.returncode == 0, done.stderr
    assert not list(tmp_path.rglob("*.nbi"))
    assert out.read_bytes() == gguf_tools.convert(LLAMA, tmp_path / "cached.gguf").output.read_bytes()
