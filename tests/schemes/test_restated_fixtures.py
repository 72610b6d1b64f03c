"""Layouts that no producer's fixture has, judged by llama.cpp on a fixture's own values restated in them."""

import numpy as np
import pytest

import gguf_tools
from tests.support.corpus import fixture, writable_copy
from tests.support.files import edit_json, edit_tensors
from tests.support.runtimes import PASSING_NMSE, error_against_fixture


def ending(tensors, suffix):
    names = [name for name in tensors if name.endswith(suffix)]
    assert names
    return names


def gptq_v2(tensors, settings):
    for name in ending(tensors, ".qzeros"):
        tensors[name] = tensors[name].view(np.uint32) + np.uint32(0x11111111)
        tensors[name] = tensors[name].view(np.int32)
    settings["checkpoint_format"] = "gptq_v2"


def int8(tensors, settings):
    for name in ending(tensors, ".weight_packed"):
        module, pairs = name.removesuffix("_packed"), tensors.pop(name).view(np.uint8)
        nibbles = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(len(pairs), -1)
        tensors[module] = (nibbles.astype(np.int8) - 8) * 16
        tensors[f"{module}_scale"] = tensors[f"{module}_scale"].astype(np.float32) / 16
        del tensors[f"{module}_shape"]
    for group in settings["config_groups"].values():
        group["weights"]["num_bits"] = 8
        group["format"] = settings["format"] = "int-quantized"


def fbgemm(tensors, settings):
    for name in ending(tensors, "input_scale"):
        del tensors[name]
    for name in ending(tensors, "weight_scale"):
        scale = tensors.pop(name)
        if name.endswith("gate_up_proj_weight_scale"):
            experts, _, outputs = tensors[name.removesuffix("_weight_scale")].shape
            tensors[name.replace("_weight_scale", "_scale")] = np.full((experts, 1, outputs), scale)
        elif name.endswith("down_proj_weight_scale"):
            experts, _, outputs = tensors[name.removesuffix("_weight_scale")].shape
            tensors[name.replace("_weight_scale", "_scale")] = np.full((experts, outputs, 1), scale)
        else:
            tensors[name] = np.full((len(tensors[name.removesuffix("_scale")]), 1), scale)
    settings.clear()
    settings["quant_method"] = "fbgemm_fp8"


@pytest.mark.parametrize(
    ("name", "restate"), [("llama-gptq", gptq_v2), ("llama-ct-w4a16", int8), ("llama4-modelopt-fp8", fbgemm)]
)
def test_logits_match_the_source(name, restate, runtime, tmp_path, out):
    folder = writable_copy(fixture(name), tmp_path)
    (folder / "hf_quant_config.json").unlink(missing_ok=True)
    with edit_tensors(folder) as tensors, edit_json(folder) as config:
        restate(tensors, config.setdefault("quantization_config", {}))
    gguf_tools.convert(folder, out)
    assert error_against_fixture(runtime, out, fixture(name)) <= PASSING_NMSE
