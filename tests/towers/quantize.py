"""Quantizes the blocks of a decoder and of its towers, in the layouts of ModelOpt and compressed-tensors."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.towers.weights import TOWER
from tests.zoo.quantize import E4M3, E4M3_MAX, GROUP, is_linear, nvfp4_settings, slacks, to_nvfp4


class Recipe(NamedTuple):
    encode: Callable  # these two as in the zoo's Encoding
    settings: Callable
    spares_towers: bool = False


def _fp8(matrix, scale):
    codes = (matrix / scale.float()).clamp(-E4M3_MAX, E4M3_MAX).to(E4M3)
    return {"weight": codes, "weight_scale": scale}, codes.float() * scale.float()


def to_tensor_fp8(matrix, slack):
    roles, values = _fp8(matrix, slack * matrix.abs().max() / E4M3_MAX)
    return roles | {"input_scale": torch.tensor(8 / slack / E4M3_MAX)}, values


def to_channel_fp8(matrix, slack):
    return _fp8(matrix, (slack * matrix.abs().amax(1, keepdim=True) / E4M3_MAX).bfloat16())


def to_packed_nvfp4(matrix, slack):
    """compressed-tensors divides by its global scales."""
    roles, values = to_nvfp4(matrix, slack)
    return {
        "weight_packed": roles["weight"],
        "weight_scale": roles["weight_scale"],
        "weight_global_scale": 1 / roles["weight_scale_2"][None],
        "input_global_scale": 1 / roles["input_scale"][None],
    }, values


def tensor_fp8_settings(spared):
    return {
        "config.json": {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": spared}},
        "hf_quant_config.json": {
            "producer": {"name": "modelopt"},
            "quantization": {"quant_algo": "FP8", "exclude_modules": spared},
        },
    }


def compressed_settings(layout, weights, inputs):
    weights = {"type": "float", "symmetric": True, "dynamic": False} | weights
    group = {"targets": ["Linear"], "format": layout, "weights": weights, "input_activations": weights | inputs}
    settings = {
        "quant_method": "compressed-tensors",
        "format": layout,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
    }
    return lambda spared: {"config.json": {"quantization_config": settings | {"ignore": spared}}}


packed_nvfp4_settings = compressed_settings(
    "nvfp4-pack-quantized", {"num_bits": 4, "strategy": "tensor_group", "group_size": GROUP}, {"dynamic": "local"}
)
channel_fp8_settings = compressed_settings(
    "float-quantized", {"num_bits": 8, "strategy": "channel"}, {"dynamic": True, "strategy": "token"}
)
RECIPES = {
    "modelopt-nvfp4": Recipe(to_nvfp4, nvfp4_settings),
    "modelopt-nvfp4-text": Recipe(to_nvfp4, nvfp4_settings, spares_towers=True),
    "modelopt-fp8": Recipe(to_tensor_fp8, tensor_fp8_settings),
    "ct-nvfp4": Recipe(to_packed_nvfp4, packed_nvfp4_settings),
    "ct-fp8": Recipe(to_channel_fp8, channel_fp8_settings),
}


def quantize(tensors, recipe):
    """Returns the tensors to store, the float32 values of those that were quantized, and JSON keys by file."""
    stored, values, spared, slack = dict(tensors), {}, [], slacks()
    for name in sorted(name for name, tensor in tensors.items() if tensor.ndim == 2 and name.endswith(".weight")):
        module = name.removesuffix(".weight")
        in_tower_block = re.search(rf"({TOWER}).*\.(layers|blocks)\.", name)
        if is_linear(name, tensors[name]) or (in_tower_block and not recipe.spares_towers):
            roles, values[name] = recipe.encode(stored.pop(name).float(), next(slack))
            stored |= {f"{module}.{role}": tensor for role, tensor in roles.items()}
        else:
            spared.append(module)
    return stored, values, recipe.settings(spared)
