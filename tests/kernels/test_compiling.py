"""Kernels are compiled when they are first needed, and kept where that is possible."""

import os
import resource
import shutil
import subprocess
import sys

import gguf_tools
from tests.support.command import COMMAND, run
from tests.support.corpus import LLAMA, ROOT


def test_a_first_run_compiles_only_what_it_needs(tmp_path, out):
    assert run(LLAMA, out, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}).returncode == 0
    assert {path.name.partition("-")[0] for path in tmp_path.rglob("*.kernel")} == {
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
    assert not list(tmp_path.rglob("*.kernel"))
    assert out.read_bytes() == gguf_tools.convert(LLAMA, tmp_path / "cached.gguf").output.read_bytes()


def flip_a_byte(data):
    return data[: len(data) // 8] + bytes([data[len(data) // 8] ^ 0xFF]) + data[len(data) // 8 + 1 :]


def test_a_damaged_or_full_cache_is_compiled_afresh(tmp_path, out):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(LLAMA, out, env=environment).returncode == 0
    clean = out.read_bytes()
    first, second, third = sorted(tmp_path.rglob("*.kernel"))
    damaged = {first: first.read_bytes()[:9], second: flip_a_byte(second.read_bytes()), third: first.read_bytes()}
    for path, data in damaged.items():
        path.write_bytes(data)
    assert (run(LLAMA, out, env=environment).returncode, out.read_bytes()) == (0, clean)
    assert all(path.read_bytes() != data for path, data in damaged.items())

    shutil.rmtree(tmp_path / "cache")
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)), "capture_output": True}
    assert subprocess.run([*COMMAND, LLAMA, "-"], env=environment, **full).stdout == clean


def test_a_later_run_does_not_import_numba_until_any_kernel_is_edited(tmp_path):
    package = shutil.copytree(
        ROOT / "gguf_tools", tmp_path / "gguf_tools", ignore=shutil.ignore_patterns("__pycache__")
    )
    script = (
        "import sys, numpy as np; from gguf_tools import kernels; out = np.empty(1, 'f4');"
        "kernels.floats.from_bf16(np.array([0x4000], 'u2'), np.float32(kernels.low_rank.STEP), out);"
        "print(out[0], 'numba' in sys.modules)"
    )

    def answer():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True).split()

    assert [answer(), answer()] == [["8.0", "True"], ["8.0", "False"]]
    with open(package / "kernels/jit.py", "a") as helpers:
        helpers.write("\n")
    assert answer() == ["8.0", "True"]
