"""Each family as `mlx_lm.convert --dequantize` leaves it, which is what we tell the users of MLX to run."""

import json
import re

import numpy as np
import pytest

import gguf_tools
from gguf_tools.schemes import read_quantization_config, recognize
from gguf_tools.sources import local_folder, open_checkpoint, read_config
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_tensors
from tests.support.runtimes import PASSING_NMSE, error_against_fixture
from tests.support.weights import decoded

NUMBERED = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


def stack_experts(tensors, place="switch_mlp", names=NUMBERED):
    for first in filter(None, map(re.compile(r"(.*)\.experts\.0\.(\w+)\.weight").fullmatch, list(tensors))):
        parts = []
        while (name := f"{first[1]}.experts.{len(parts)}.{first[2]}.weight") in tensors:
            parts.append(tensors.pop(name))
        tensors[f"{first[1]}.{place}.{names.get(first[2], first[2])}.weight"] = np.stack(parts)


def turn_convolutions(tensors):
    tensors |= {name: values.swapaxes(1, 2) for name, values in tensors.items() if name.endswith("conv1d.weight")}


def qwen_hybrid(tensors):
    stack_experts(tensors)
    turn_convolutions(tensors)
    tensors |= {name: values + 1 for name, values in tensors.items() if re.search(r"(?<!_attn\.)norm\.weight", name)}


def nemotron(tensors):
    stack_experts(tensors, names={"up_proj": "fc1", "down_proj": "fc2"})
    turn_convolutions(tensors)


def deepseek(tensors):
    config = json.loads((fixture("deepseek_v3-modelopt-nvfp4") / "config.json").read_bytes())
    heads, keys = config["num_attention_heads"], config["qk_nope_head_dim"]
    stack_experts(tensors)
    for name in [name for name in tensors if name.endswith("kv_b_proj.weight")]:
        values = tensors.pop(name)
        values = values.reshape(heads, -1, values.shape[1])
        tensors[name.replace("kv_b_proj", "embed_q")] = values[:, :keys].swapaxes(1, 2)
        tensors[name.replace("kv_b_proj", "unembed_out")] = values[:, keys:]


def unfuse(tensors, gate_and_up):
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj(_bias)?$", name)]:
        values, (start, _, end) = tensors.pop(name), re.split("(gate_up|down)_proj", name)
        parts = zip(("gate", "up"), gate_and_up(values), strict=True) if "gate_up" in name else [("down", values)]
        for role, part in parts:
            tensors[f"{start}{role}_proj.{'bias' if end else 'weight'}"] = part if end else part.swapaxes(1, 2)


LAYOUTS = {
    "mixtral-modelopt-nvfp4": stack_experts,
    "glm4_moe-modelopt-nvfp4": stack_experts,
    "minimax_m2-hf-fp8-block": stack_experts,
    "gemma4_moe-modelopt-nvfp4": lambda tensors: stack_experts(tensors, "experts.switch_glu"),
    "qwen3_next-modelopt-nvfp4": qwen_hybrid,
    "qwen3_5_moe-modelopt-nvfp4": qwen_hybrid,
    "nemotron_h-modelopt-nvfp4": nemotron,
    "deepseek_v3-modelopt-nvfp4": deepseek,
    "llama4-modelopt-fp8": lambda tensors: unfuse(tensors, lambda both: np.split(both, 2, axis=-1)),
    "gpt_oss-mxfp4": lambda tensors: unfuse(tensors, lambda both: (both[..., ::2], both[..., 1::2])),
}


def dequantized(path):
    folder = local_folder(path)
    config = read_config(folder, {})
    stored = open_checkpoint(folder).tensors
    weights = recognize(stored, read_quantization_config(folder, config, stored)).weights
    return {name: decoded(weight) for name, weight in weights.items()}


@pytest.mark.parametrize("name", LAYOUTS)
def test_logits_match_the_source(name, runtime, tmp_path, out):
    folder = writable_copy(fixture(name), tmp_path)
    with edit_tensors(folder) as tensors:
        tensors.clear()
        tensors |= dequantized(fixture(name))
        before = set(tensors)
        LAYOUTS[name](tensors)
        assert set(tensors) != before
    gguf_tools.convert(folder, out, sync=False)
    assert error_against_fixture(runtime, out, fixture(name)) <= PASSING_NMSE
    assert gguf_tools.verify(folder, out).faults == ()
