"""Test data: fixtures that are bundled or made here, the corpus if there is one, and public models if allowed."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUNDLED = ROOT / "tests/fixtures"
CORPUS = Path(os.environ["GGUF_TOOLS_CORPUS"]) if os.environ.get("GGUF_TOOLS_CORPUS") else None

_places = [BUNDLED, *([CORPUS / "checkpoints"] if CORPUS else [])]
FIXTURES = {path.parent.name: path.parent for place in _places for path in sorted(place.glob("*/reference.npz"))}
# These need no quantizer's package, so the tests make those that are not on disk.
MAKEABLE = (
    *("llama-bf16", "gemma4_e-bf16", "mllama-bf16", "phi4_multimodal-bf16"),
    *("deepseek_v3-hf-fp8-block", "minimax_m2-hf-fp8-block", "mistral3-hf-fp8-static", "qwen3_5-hf-fp8-block"),
)

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
LLAMA = FIXTURES["llama-modelopt-nvfp4"]
QWEN2 = FIXTURES["qwen2-modelopt-nvfp4"]
MIXTRAL = FIXTURES["mixtral-modelopt-nvfp4"]
QWEN3_FP8 = FIXTURES["qwen3-hf-fp8-block"]


def corpus():
    if CORPUS is None:
        pytest.skip("GGUF_TOOLS_CORPUS is not set")
    return CORPUS


def fixture(name):
    if name in FIXTURES:
        return FIXTURES[name]
    return made_fixture(name) if name in MAKEABLE else corpus() / "checkpoints" / name


def made_fixture(name):
    # The fuzzer uses this module too, and has neither torch nor a llama.cpp.
    from scripts.quantizing.make import make
    from tests.support.made import made_once

    return made_once(f"fixtures/{name}", make)


def writable_copy(source, parent, name="model"):
    folder = parent / name
    folder.mkdir()
    for path in source.iterdir():
        shutil.copyfile(path, folder / path.name)
    return folder


large = pytest.mark.skipif(os.environ.get("GGUF_TOOLS_DOWNLOADS") != "all", reason="GGUF_TOOLS_DOWNLOADS is not all")


def need_downloads():
    if not os.environ.get("GGUF_TOOLS_DOWNLOADS"):
        pytest.skip("GGUF_TOOLS_DOWNLOADS is not set")


def download(repo, patterns=("*.json", "*.txt", "*.jinja", "README.md", "model*.safetensors")):
    need_downloads()
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repo, allow_patterns=list(patterns), ignore_patterns=["*/*"]))
