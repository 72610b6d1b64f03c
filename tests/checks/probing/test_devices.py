"""Choosing a device, and what stands in for a GPU's habits. tests/verification/test_vulkan.py has a real one."""

import json

import numpy as np
import pytest

import gguf_tools
from gguf_tools import ggml
from gguf_tools.architectures import all_families
from gguf_tools.checks.probing import CPU, Device, find_runtime, probe
from gguf_tools.checks.probing.specimen import Specimen, tiny_model
from gguf_tools.checks.probing.trial import Trial
from gguf_tools.progress import Watch
from gguf_tools.targets.builds import Effect
from gguf_tools.targets.profiles import read_profile
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA
from tests.support.files import gguf_tensors
from tests.support.runtimes import need


@pytest.mark.parametrize(("device", "cause"), [("gpu", "has no GPU"), ("CUDA0", "has no device 'CUDA0'")])
def test_an_absent_device_is_refused(device, cause, out):
    home = need("0.3.38").home
    gguf_tools.convert(LLAMA, out, sync=False)
    assert_refused(run("probe", home, "--device", device), cause, "Its devices: CPU.")
    assert_refused(run("verify", LLAMA, out, "--runtime", home, "--device", device), cause, "Its devices: CPU.")


def test_a_silent_fall_back_to_the_cpu_is_refused(tmp_path):
    program = tmp_path / "llama-results"
    program.write_text(
        "#!/bin/sh\n"
        "[ $1 = --list-devices ] && exec printf '  BLAS: C (0 MiB, 0 MiB free)\\n  Idle0: A (B) (9 MiB, 9 MiB free)'\n"
        f'exec {need("b9222").home}/bin/llama-results $(echo "$@" | sed s/Idle0/none/)\n'
    )
    program.chmod(0o755)
    with pytest.raises(gguf_tools.SourceError, match=r"no weights on Idle0.*Its devices: CPU, Idle0 \(A \(B\)\)\."):
        probe(tmp_path, ["llama"], Watch(), device="gpu")


def test_a_profile_names_its_device_outside_its_digest(tmp_path):
    new, old = tmp_path / "new.json", tmp_path / "old.json"
    assert "Device: CPU" in run("probe", need("0.3.38").home, "--architecture", "qwen2", "--output", new).stdout
    content = json.loads(new.read_text())
    assert content.pop("device") == "CPU"
    old.write_text(json.dumps(content))
    assert read_profile(new) == read_profile(old)


@pytest.mark.parametrize(
    ("gain_with_a_scale", "effects"),
    [
        (1, {"attn_q": Effect.ONCE, "ffn_up": Effect.IGNORED}),
        (1.5, dict.fromkeys(["attn_q", "ffn_up"], Effect.UNKNOWN)),
    ],
    ids=["rounds", "errs"],
)
def test_a_gpus_rounding_hides_no_effect_and_no_error(gain_with_a_scale, effects, monkeypatch):
    """Gemma 3's norms leave less of a scale in the logits than this noise is."""
    specimen = Specimen(tiny_model(next(family for family in all_families() if family.architecture == "gemma3")))
    random = np.random.default_rng(0)
    with find_runtime(need("b9222").home, Watch()) as runtime:
        exact = runtime.run

        def noisy(model, prompt, device, adapter):
            answer = exact(model, prompt)
            gain = gain_with_a_scale if any(name.endswith(".scale") for name in gguf_tensors(model)) else 1
            noise = random.normal(gain, 3e-3, answer.logits.shape)
            return answer if device == CPU else answer._replace(logits=answer.logits * noise)

        monkeypatch.setattr(runtime, "run", noisy)
        assert Trial(runtime, specimen, Device("Noisy0")).effects(list(effects), [ggml.NVFP4]) == effects
