"""Reads stored tensors back with no producer's code."""

import fnmatch
import re

import torch

from scripts.quantizing.fp4 import fp4
from scripts.quantizing.recent.stored import Stored, load, write


def fields(words, bits, dim):
    """The integers packed in int32 words along `dim` of a matrix, lowest bits first."""
    parts = torch.stack([(words >> shift) & (2**bits - 1) for shift in range(0, 32, bits)], dim + 1)
    return parts.flatten(dim, dim + 1)


def spread(scale, shape, block=None):
    scale = torch.exp2(scale.float() - 127) if scale.dtype == torch.uint8 else scale.float()
    if scale.numel() == 1:
        return scale.reshape(())
    scale = scale.reshape(*scale.shape, *[1] * (len(shape) - scale.ndim))
    for dim, size in enumerate(shape):
        scale = scale.repeat_interleave(block[dim] if block else size // scale.shape[dim], dim).narrow(dim, 0, size)
    return scale


def decode(stored):
    tensors, config, plain = dict(stored.tensors), stored.config.get("quantization_config", {}), {}
    take = tensors.pop
    for name in list(tensors):
        if name not in tensors:
            continue
        stem = name.rpartition(".")[0] + "."
        if name.endswith(".qweight") and config["quant_method"] == "awq":
            order = [0, 4, 1, 5, 2, 6, 3, 7]
            codes, zeros = (
                fields(take(stem + k), 4, 1).unflatten(1, (-1, 8))[..., order].flatten(1) for k in ("qweight", "qzeros")
            )
            plain[stem + "weight"] = (
                (codes - spread(zeros, codes.shape)) * spread(take(stem + "scales"), codes.shape)
            ).T
        elif name.endswith(".qweight"):
            bits, group = config["bits"], take(stem + "g_idx").long()
            zeros = (fields(take(stem + "qzeros"), bits, 1) + 1) % 2**bits
            plain[stem + "weight"] = (
                (fields(take(name), bits, 0) - zeros[group]) * take(stem + "scales").float()[group]
            ).T
        elif name.endswith(".weight_packed") and tensors[name].dtype == torch.int32:
            shape, codes = take(stem + "weight_shape").tolist(), fields(take(name), 4, 1)
            zeros = (
                spread(fields(take(stem + "weight_zero_point"), 4, 0), shape)
                if stem + "weight_zero_point" in tensors
                else 8
            )
            plain[stem + "weight"] = (codes - zeros) * spread(take(stem + "weight_scale"), shape)
        elif name.endswith(".weight_packed"):
            values = fp4(take(name))
            plain[stem + "weight"] = (
                values * spread(take(stem + "weight_scale"), values.shape) / take(stem + "weight_global_scale")
            )
        elif name.endswith("_blocks"):
            values = fp4(take(name)).flatten(-2)
            plain[name.removesuffix("_blocks")] = (
                values * spread(take(name.replace("_blocks", "_scales")), values.shape)
            ).transpose(1, 2)
        elif name + "_scale_2" in tensors:
            values = fp4(take(name))
            plain[name] = values * spread(take(name + "_scale"), values.shape) * take(name + "_scale_2")
        elif name + "_scale_inv" in tensors:
            values = take(name).float()
            plain[name] = values * spread(take(name + "_scale_inv"), values.shape, config["weight_block_size"])
        elif scale := next((s for s in (name + "_scale", name + "_weight_scale") if s in tensors), None):
            values = take(name).float()
            plain[name] = values * spread(take(scale), values.shape)
    activations = r"[._](input_scale|input_global_scale|activation_scale|k_scale|v_scale)$"
    rest = {
        name.replace(".base_layer", ""): t.float() for name, t in tensors.items() if not re.search(activations, name)
    }
    return {name: tensor.contiguous() for name, tensor in (plain | rest).items()}


def fuse_experts(tensors, transposed=False):
    for name in fnmatch.filter(list(tensors), "*.experts.0.down_proj.weight"):
        stem = name.removesuffix("0.down_proj.weight")
        count = len(fnmatch.filter(tensors, stem + "*.down_proj.weight"))
        gate, up, down = (
            torch.stack([tensors.pop(f"{stem}{e}.{part}_proj.weight") for e in range(count)])
            for part in ("gate", "up", "down")
        )
        for part, fused in ("gate_up_proj", torch.cat([gate, up], 1)), ("down_proj", down):
            tensors[stem + part] = fused.transpose(1, 2) if transposed else fused
    return tensors


def decoded_copy(family, stored, folder):
    tensors = decode(stored)
    write(
        Stored(fuse_experts(tensors, family.experts_transposed) if family.experts_fused else tensors, family.config),
        folder,
    )
    family.vocabulary.save(folder)
    return load(family, folder, torch.float32)
