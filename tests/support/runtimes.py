"""Real llama.cpp builds, as scripts/runtimes installs them."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gguf-tools"
HOME = Path(os.environ.get("GGUF_TOOLS_RUNTIMES") or CACHE / "runtimes")

PASSING_NMSE = 3e-3
# The builds on which each target promises to be right.
PROMISES = {"b9222": ("b9222", "0.3.38"), "latest": ("0.3.38",), "portable": ("0.3.21", "b9222", "0.3.38")}


class RuntimeRefusedError(Exception):
    pass


@dataclass(frozen=True)
class Runtime:
    name: str

    @property
    def home(self):
        """A conda prefix with bin/, or an unpacked and importable llama-cpp-python with vendor/llama.cpp."""
        return HOME / self.name

    def logits(self, model, ids, context=512, adapter=None):
        data, more = np.asarray(ids, np.int32).tobytes(), [adapter] if adapter else []
        answer = self._ask("logits", model, max(context, len(ids)), data, *more)
        return np.frombuffer(answer, np.float32).reshape(len(ids), -1)

    def tokenize(self, model, texts, add_special=False):
        answer = self._ask("tokenize", model, int(add_special), b"".join(text.encode() + b"\0" for text in texts))
        return [list(map(int, line.split())) for line in answer.splitlines()]

    def stops(self, model):
        return set(map(int, self._ask("stops", model, 0, b"").split()))

    def _ask(self, question, model, number, data, *more):
        done = subprocess.run(
            [self.home / "judge", question, model, str(number), *more], input=data, capture_output=True
        )
        if done.returncode:
            raise RuntimeRefusedError(f"{self.name}: {done.stderr.decode(errors='replace')[-1500:]}")
        return done.stdout


_names = os.environ.get("GGUF_TOOLS_BUILDS", "").split() or [path.parent.name for path in HOME.glob("*/installed")]
RUNTIMES = {name: Runtime(name) for name in _names if name != "lavapipe"}
assert RUNTIMES, "No llama.cpp is installed: run the tests with scripts/test."


def need(name):
    if name not in RUNTIMES:
        pytest.skip(f"{name} is not in GGUF_TOOLS_BUILDS")
    return RUNTIMES[name]


def vulkan_environment():
    """In which b9222 finds one GPU: Mesa's software device, which sums in fp16 as real ones do."""
    if not {"b9222", "lavapipe"}.issubset(_names):
        pytest.skip("b9222 and lavapipe are not both in GGUF_TOOLS_BUILDS")
    (driver,) = (HOME / "lavapipe/share/vulkan/icd.d").glob("lvp_icd*.json")
    return os.environ | {
        "VK_DRIVER_FILES": str(driver),
        "GGML_VK_VISIBLE_DEVICES": "0",
        "GGML_VK_DISABLE_COOPMAT": "1",
        "GGML_VK_DISABLE_COOPMAT2": "1",
        "LP_NUM_THREADS": "1",
        "MESA_SHADER_CACHE_DIR": str(CACHE / "shaders"),
    }


def vulkan_logits(model, ids):
    command = [HOME / "b9222/judge", "gpu-logits", model, "256"]
    data = np.asarray(ids, np.int32).tobytes()
    done = subprocess.run(command, input=data, capture_output=True, env=vulkan_environment(), check=True)
    assert b"Vulkan0 model buffer size" in done.stderr  # without a device, llama.cpp takes the CPU in silence
    return np.frombuffer(done.stdout, np.float32).reshape(len(ids), -1)


def promised(target):
    return [RUNTIMES[name] for name in PROMISES[target] if name in RUNTIMES]


def nmse(values, reference):
    values, reference = np.asarray(values, np.float64), np.asarray(reference, np.float64)
    return float(((values - reference) ** 2).sum() / (reference**2).sum())


def logit_nmse(logits, reference):
    """Softmax ignores each position's mean, so this does too. It is infinite for logits that are not finite."""
    if not np.isfinite(logits).all():
        return float("inf")
    return nmse(logits - logits.mean(axis=1, keepdims=True), reference - reference.mean(axis=1, keepdims=True))


def error_against_fixture(runtime, model, fixture):
    reference = np.load(fixture / "reference.npz")
    return logit_nmse(runtime.logits(model, reference["tokens"]), reference["logits"])
