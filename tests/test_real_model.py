"""Real models answer in llama.cpp: SmolLM2 as downloaded and in NVFP4, and SmolVLM about a picture."""

import json
import os
import shutil
import subprocess

from PIL import Image, ImageDraw

import gguf_tools
from tests.support.corpus import SMOL, SMOL_VLM, download, large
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


@large
def test_smolvlm_sees_a_red_disc(out, tmp_path):
    """With pictures cut to one tile, which takes a ninth of the time."""
    source = shutil.copytree(download(SMOL_VLM), tmp_path / "source", copy_function=os.symlink)
    settings = json.loads((processor := source / "preprocessor_config.json").read_text())
    processor.unlink()
    processor.write_text(json.dumps(settings | {"size": {"longest_edge": 512}}))
    report = gguf_tools.convert(source, out, mmproj=tmp_path, sync=False)

    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((100, 100, 412, 412), "red")
    picture.save(tmp_path / "disc.png")
    files = "--model", out, "--mmproj", report.projector.output, "--image", tmp_path / "disc.png"
    question = "--prompt", "Describe the picture.", "--temp", "0", "--predict", "24", "--threads", "1", "--no-warmup"
    command = [need("b9222").home / "bin/llama-mtmd-cli", *files, *question]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=600).stdout
    assert b"red circle" in said
