"""Quantizes a zoo type's published tensors as a producer would, knowing nothing of its family."""

import re
from collections.abc import Callable
from typing import NamedTuple

import torch

from tests.zoo.layouts import E2M1

E4M3, E4M3_MAX, E2M1_MAX = torch.float8_e4m3fn, 448, 6
GROUP, TILE = 16, 128

LINEAR = re.compile(r"\b(layers|blocks|h)\.\d+\..*(weight|experts\.\w+_proj)$")
SPARED = re.compile(
    r"vision|visual|audio|^vit\b"  # towers
    r"|embed|conv(1d|_\w+)?\.weight$|norm\.weight$"
    r"|router|\.gate\.|_expert_gate\."
)
FEWEST_OUTPUTS = 32  # narrower matrices give one gate for each head or stream, and are published unquantized


class Encoding(NamedTuple):
    encode: Callable  # (matrix, slack) -> its stored tensors by role, and the values that they hold
    settings: Callable  # the modules that are left alone -> keys of JSON files, by file
    fused_roles: dict  # how a role is spelled after the name of fused experts, if not as itself


def to_nvfp4(matrix, slack):
    groups = matrix.contiguous().unflatten(1, (-1, GROUP))
    global_scale = slack * matrix.abs().max() / (E2M1_MAX * E4M3_MAX)
    scales = (groups.abs().amax(2) / (E2M1_MAX * global_scale)).clamp(2**-9, E4M3_MAX).to(E4M3)
    steps = scales.float()[..., None] * global_scale
    levels = torch.bucketize(groups.abs() / steps, (E2M1[1:] + E2M1[:-1]) / 2)
    codes = (levels + 8 * (groups < 0)).flatten(1).to(torch.uint8)
    roles = {
        "weight": codes[:, 0::2] | codes[:, 1::2] << 4,
        "weight_scale": scales,
        "weight_scale_2": global_scale,
        "input_scale": torch.tensor(8 / slack / (E2M1_MAX * E4M3_MAX)),
    }
    return roles, (E2M1[levels].copysign(groups) * steps).flatten(1)


def nvfp4_settings(spared):
    shared = {"quant_algo": "NVFP4", "group_size": GROUP}
    return {
        "config.json": {"quantization_config": {"quant_method": "modelopt", **shared, "ignore": spared}},
        "hf_quant_config.json": {
            "producer": {"name": "modelopt"},
            "quantization": shared | {"exclude_modules": spared},
        },
    }


def to_block_fp8(matrix, slack):
    rows, columns = matrix.shape
    peaks = torch.nn.functional.max_pool2d(matrix.abs()[None], TILE, ceil_mode=True)[0]
    scales = slack * peaks * (1 + torch.rand_like(peaks)) / E4M3_MAX  # or all tiles would have much the same
    steps = scales.repeat_interleave(TILE, 0).repeat_interleave(TILE, 1)[:rows, :columns]
    codes = (matrix / steps).to(E4M3)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * steps


def block_fp8_settings(spared):
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [TILE, TILE]}
    return {"config.json": {"quantization_config": settings | {"modules_to_not_convert": spared}}}


ENCODINGS = {
    "nvfp4": Encoding(to_nvfp4, nvfp4_settings, {}),
    "fp8": Encoding(to_block_fp8, block_fp8_settings, {"weight_scale_inv": "scale_inv"}),
}


def slacks():
    """Factors from 1 to 4, each far from those just before it, so that a neighbour's scale is a wrong one."""
    position = 0
    while True:
        position = (position + (5**0.5 - 1) / 2) % 1
        yield 4**position


def is_linear(name, tensor):
    """A matrix of a decoder layer, or a stack of experts' matrices."""
    if tensor.dtype != torch.bfloat16 or tensor.ndim not in (2, 3) or not LINEAR.search(name) or SPARED.search(name):
        return False
    return tensor.shape[-2] >= FEWEST_OUTPUTS and tensor.shape[-1] % GROUP == 0


def is_input_major(name, tensors):
    """Fused experts that are stored [expert, in, out] have gate and up side by side in the last dimension."""
    gate_up, down = (tensors.get(f"{name.rpartition('.')[0]}.{part}") for part in ("gate_up_proj", "down_proj"))
    return gate_up is not None and gate_up.shape[2] == 2 * down.shape[1]


def encode_stack(stack, encoding, slack, input_major):
    """Each expert by itself. Blocks run along the inputs, whichever way the stack is stored."""

    def turned(tensor):
        return tensor.mT if input_major and tensor.ndim == 3 else tensor

    experts, values = zip(*(encoding.encode(matrix, next(slack)) for matrix in turned(stack)), strict=True)
    roles = {role: turned(torch.stack([expert[role] for expert in experts])) for role in experts[0]}
    return roles, turned(torch.stack(values))


def stored_name(name, role, encoding):
    if role == "weight":
        return name
    if name.endswith("weight"):
        return name.removesuffix("weight") + role
    return f"{name}_{encoding.fused_roles.get(role, role)}"


def quantize(tensors, encoding):
    """Returns the tensors to store, and the float32 values of those that were quantized."""
    stored, values, slack = dict(tensors), {}, slacks()
    for name in sorted(name for name, tensor in tensors.items() if is_linear(name, tensor)):
        weight = tensors[name].float()
        if weight.ndim == 2:
            roles, values[name] = encoding.encode(weight, next(slack))
        else:
            roles, values[name] = encode_stack(weight, encoding, slack, is_input_major(name, tensors))
        stored |= {stored_name(name, role, encoding): tensor for role, tensor in roles.items()}
    return stored, values


def settings_files(tensors, encoding):
    """What says that the checkpoint is quantized: keys to add to JSON files, by file."""
    matrices = (name for name, tensor in tensors.items() if tensor.ndim == 2 and name.endswith(".weight"))
    spared = (name for name in matrices if tensors[name].dtype == torch.bfloat16)
    return encoding.settings(sorted(name.removesuffix(".weight") for name in spared))
