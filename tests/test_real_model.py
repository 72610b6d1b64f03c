"""SmolLM2 as downloaded, and in NVFP4, answers a question in llama-cli."""

import subprocess

import gguf_tools
from tests.support.corpus import SMOL, download
from tests.support.runtimes import need


def answer(model):
    question = "--single-turn", "--prompt", "What is the capital of France?", "--temp", "0", "--predict", "16"
    command = [need("b9222").home / "bin/llama-cli", "--model", model, "--ctx-size", "256", "--threads", "1", *question]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=300).stdout


def test_as_downloaded(out):
    gguf_tools.convert(download(SMOL), out, sync=False)
    assert b"Paris" in answer(out)


def test_in_nvfp4(smol_in_nvfp4, out):
    assert gguf_tools.convert(smol_in_nvfp4, out, sync=False).scales == {"side tensor": 210, "trivial": 0, "folded": 0}
    assert b"Paris" in answer(out)


def test_folding_real_weights_loses_almost_nothing(smol_in_nvfp4, out):
    report = gguf_tools.convert(smol_in_nvfp4, out, target="portable", sync=False)
    errors = [tensor.error for tensor in report.tensors if "ffn_down" in tensor.name and tensor.type == "Q6_K"]
    assert len(errors) == 30
    assert max(errors) <= 1e-6
    assert b"Paris" in answer(out)
