"""Kernels are compiled when they are first needed, and kept where that is possible."""

import os
import resource
import shutil
import subprocess

import gguf_tools
from tests.support.command import COMMAND, run
from tests.support.corpus import LLAMA, ROOT


def test_a_first_run_compiles_only_what_it_needs(tmp_path, out):
    assert run(LLAMA, out, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}).returncode == 0
    assert {path.name.partition("-")[0] for path in tmp_path.rglob("*.nbi")} == {
        "nvfp4.repack",
        "e4m3_bytes.count",
        "e4m3_bytes.halve",
    }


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


def flip_a_byte(data):
    return data[: len(data) // 8] + bytes([data[len(data) // 8] ^ 0xFF]) + data[len(data) // 8 + 1 :]


def test_a_damaged_or_full_cache_is_compiled_afresh(tmp_path, out):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(LLAMA, out, env=environment).returncode == 0
    clean = out.read_bytes()
    for suffix, damage in ("nbi", lambda data: data[:9]), ("nbc", flip_a_byte):
        for path in tmp_path.rglob(f"*.{suffix}"):
            path.write_bytes(damage(path.read_bytes()))
        assert (run(LLAMA, out, env=environment).returncode, out.read_bytes()) == (0, clean)

    shutil.rmtree(tmp_path / "cache")
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)), "capture_output": True}
    assert subprocess.run([*COMMAND, LLAMA, "-"], env=environment, **full).stdout == clean
