"""SmolLM2 as downloaded, and in NVFP4, answers a question in llama-cli."""

import subprocess

import ml_dtypes
import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import download, writable_copy
from tests.support.files import edit_tensors
from tests.support.runtimes import need

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def nvfp4_copy(tmp_path_factory):
    """Rounded and stored as ModelOpt does it."""
    folder = writable_copy(download(SMOL), tmp_path_factory.mktemp("smol"))
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            blocks = tensors[name].astype(np.float32).reshape(len(tensors[name]), -1, 16)
            global_scale = np.abs(blocks).max() / np.float32(6 * 448)
            scales = (np.abs(blocks).max(axis=-1) / 6 / global_scale).clip(2**-9, 448).astype(ml_dtypes.float8_e4m3fn)
            steps = scales.astype(np.float32)[..., None] * global_scale
            codes = (blocks / steps).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8).reshape(len(blocks), -1)
            tensors[name] = codes[:, ::2] | (codes[:, 1::2] << 4)
            tensors |= {f"{name}_scale": scales, f"{name}_scale_2": np.array(global_scale)}
    return folder


def answer(model):
    question = "--single-turn", "--prompt", "What is the capital of France?", "--temp", "0", "--predict", "16"
    command = [need("b9222").home / "bin/llama-cli", "--model", model, "--ctx-size", "256", "--threads", "1", *question]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=300).stdout


def test_as_downloaded(out):
    gguf_tools.convert(download(SMOL), out, sync=False)
    assert b"Paris" in answer(out)


def test_in_nvfp4(nvfp4_copy, out):
    assert gguf_tools.convert(nvfp4_copy, out, sync=False).scales == {"side tensor": 210, "trivial": 0, "folded": 0}
    assert b"Paris" in answer(out)


def test_folding_real_weights_loses_almost_nothing(nvfp4_copy, out):
    report = gguf_tools.convert(nvfp4_copy, out, target="portable", sync=False)
    errors = [tensor.error for tensor in report.tensors if "ffn_down" in tensor.name and tensor.type == "Q6_K"]
    assert len(errors) == 30
    assert max(errors) <= 1e-6
    assert b"Paris" in answer(out)
