"""verify and probe on b9222's Vulkan back end. Each type of weight costs a shader's compilation, so there are few."""

import json
import os
import sys

import ml_dtypes
import numpy as np
import pytest

import gguf_tools
from gguf_tools.checks.probing import probe
from gguf_tools.progress import Watch
from gguf_tools.targets.builds import NEWER_TYPES, known_builds
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA
from tests.support.files import rewrite_gguf
from tests.support.runtimes import PASSING_NMSE, need, vulkan_environment

SUBJECT = "blk.1.ffn_down.weight"


@pytest.fixture
def home(monkeypatch):
    for name, value in vulkan_environment().items() - os.environ.items():
        monkeypatch.setenv(name, value)
    return need("b9222").home


def with_large_activations(out, largest_block_scale):
    """The same model, in which SUBJECT's input is 256 times as large and its block scales have the given range."""

    def change(_, tensors):
        stored = tensors[SUBJECT][0].reshape(-1, 36)[:, :4].view(ml_dtypes.float8_e4m3fn)
        scales = stored.astype(np.float32)
        factor = np.exp2(np.floor(np.log2(largest_block_scale / scales.max())))
        stored[:] = scales * factor
        tensors["blk.1.ffn_up.scale"][0][:] *= 256
        tensors["blk.1.ffn_down.scale"][0][:] /= 256 * factor

    gguf_tools.convert(LLAMA, out, sync=False)
    rewrite_gguf(out, change)


def test_a_product_that_passes_fp16_is_named(home, out):
    with_large_activations(out, 448)
    assert gguf_tools.verify(out, out, runtime=home).ok
    done = run("verify", out, out, "--runtime", home, "--device", "gpu", "--trace", "ffn", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["device"]) == (1, "Vulkan0")
    assert result["device_error"] > 1e-2
    wrong, overflow = result["faults"]
    assert (wrong["kind"], overflow["kind"], overflow["subject"]) == ("wrong logits", "overflow", SUBJECT)
    assert "power of two" in overflow["detail"]


def test_with_headroom_it_agrees_with_the_cpu(home, out):
    with_large_activations(out, 448 / 256)
    result = gguf_tools.verify(out, out, runtime=home, device="vulkan0")
    assert (result.ok, result.device) == (True, "Vulkan0")
    assert 0 < result.device_error <= PASSING_NMSE


def test_programs_alone_find_the_wrong_logits(home, out):
    with_large_activations(out, 448)
    done = run("verify", out, out, "--runtime", home / "bin", "--device", "gpu")
    assert done.returncode == 1
    for mention in "logits: wrong logits", "Device: Vulkan0, NMSE", "cannot show which tensor":
        assert mention in done.stdout


@pytest.mark.parametrize("folder", ["lib", "bin"])
def test_the_devices_are_listed_for_a_wrong_name(folder, home):
    assert_refused(run("probe", home / folder, "--device", "CUDA0"), "Its devices: CPU, Vulkan0 (llvmpipe")


def test_probe_finds_what_it_does_on_the_cpu(home, monkeypatch):
    monkeypatch.setattr(sys.modules[probe.__module__], "TYPES", NEWER_TYPES)
    build = probe(home, ["llama"], Watch(), device="gpu")
    assert (build.device, build.features) == ("Vulkan0", {"NVFP4", "class-token-last"})
    assert build.effects["llama"].items() >= known_builds("llama")[1].effects["llama"].items()
