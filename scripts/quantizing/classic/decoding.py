"""Dequantizes each stored weight twice, by its formula and by its producer's code. The two must agree."""

import json
import shutil
import types

import torch
import transformers
from safetensors.torch import load_file, save_file

from scripts.quantizing.fp4 import fp4

WEIGHT_PARTS = (
    "weight",
    "weight_packed",
    "weight_scale",
    "weight_scale_2",
    "weight_global_scale",
    "weight_scale_inv",
    "weight_shape",
    "pre_quant_scale",
)
RUNTIME_SCALES = ("input_scale", "input_global_scale", "k_scale", "v_scale")
WEIGHT_FILES = ("*.safetensors", "*.safetensors.index.json", "hf_quant_config.json", "recipe.yaml")


def fields(packed, bits):
    """The `bits`-wide fields of each integer, lowest first."""
    shifts = torch.arange(0, 8 * packed.element_size(), bits)
    return ((packed.long()[..., None] >> shifts) & (2**bits - 1)).flatten(-2)


def stretch(scale, rows, columns):
    scale = scale.float()
    return scale.repeat_interleave(rows, -2).repeat_interleave(columns, -1)


def by_formula(parts):
    codes = parts.get("weight_packed", parts.get("weight"))
    scale = parts.get("weight_scale", parts.get("weight_scale_inv"))
    if codes.dtype == torch.int32:
        values = fields(codes, 4)[:, : parts["weight_shape"][1]] - 8
        return values * stretch(scale, 1, values.shape[1] // scale.shape[1])
    if codes.dtype == torch.uint8:
        values = fp4(codes)
        if scale.dtype == torch.uint8:
            return values * stretch(2.0 ** (scale.float() - 127), 1, 32)
        values = values * stretch(scale, 1, 16)
        return values * parts["weight_scale_2"] if "weight_scale_2" in parts else values / parts["weight_global_scale"]
    rows, columns = codes.shape
    if scale.numel() in (1, rows):
        return codes.float() * scale.float().reshape(-1, 1)
    return codes.float() * stretch(scale.reshape(-(-rows // 128), -1), 128, 128)[:rows, :columns]


def by_modelopt(parts, shape, config):
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    codes, scale = parts["weight"], parts.get("weight_scale", parts.get("weight_scale_inv"))
    if codes.dtype == torch.uint8:
        return NVFP4QTensor(shape, torch.float32, codes).dequantize(
            scale=scale, double_scale=parts["weight_scale_2"], block_sizes={-1: 16}
        )
    tensor = FP8QTensor(shape, torch.float32, codes)
    if scale.numel() in (1, shape[0]):
        return tensor.dequantize(scale=scale.reshape(-1, 1))
    return tensor.dequantize(scale=scale.reshape(-(-shape[0] // 128), -1), block_sizes={-1: 128, -2: 128})


def by_compressed_tensors(parts, shape, config):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme

    packed = "weight_packed" in parts
    group = next(g for g in config["config_groups"].values() if (g["weights"]["num_bits"] < 8) == packed)
    compressor = BaseCompressor.get_value_from_registry(group.get("format") or config["format"])
    return compressor.decompress(parts, QuantizationScheme.model_validate(group))["weight"]


def by_transformers(parts, shape, config):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    quantizer = types.SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
    return Fp8Dequantize(quantizer)._dequantize_one(parts["weight"], parts["weight_scale_inv"], torch.float32)


# With the largest relative difference allowed: compressed-tensors computes in bfloat16.
PRODUCER_CODE = {
    "modelopt": (by_modelopt, 1e-6),
    "compressed-tensors": (by_compressed_tensors, 2**-6),
    "fp8": (by_transformers, 1e-6),
}


def dequantize(parts, config):
    weight = by_formula(parts)
    by_producer, tolerance = PRODUCER_CODE[config["quant_method"]]
    torch.testing.assert_close(by_producer(dict(parts), weight.shape, config).float(), weight, rtol=tolerance, atol=0)
    return weight * parts["pre_quant_scale"].float() if "pre_quant_scale" in parts else weight


def split_expert_scales(tensors):
    """transformers saves each expert's weights apart, but leaves their scales stacked, with gate and up joined."""
    for name in [name for name in tensors if name.endswith("_proj_scale_inv")]:
        experts, _, stack = name.removesuffix("_scale_inv").rpartition(".")
        if f"{experts}.{stack}" in tensors:
            continue
        projections = ("gate_proj", "up_proj") if stack == "gate_up_proj" else (stack,)
        for index, scale in enumerate(tensors.pop(name)):
            for projection, part in zip(projections, scale.chunk(len(projections)), strict=True):
                tensors[f"{experts}.{index}.{projection}.weight_scale_inv"] = part.clone()


def dequantize_stacks(tensors, config):
    """Experts that are stored as one [experts, rows, columns] tensor X, beside X_scale_inv."""
    for name in [name for name in tensors if name.endswith("_proj_scale_inv")]:
        stack = name.removesuffix("_scale_inv")
        pairs = zip(tensors[stack], tensors.pop(name), strict=True)
        tensors[stack] = torch.stack([dequantize(dict(weight=w, weight_scale_inv=s), config) for w, s in pairs])


def dequantized_tensors(folder, config):
    tensors = {name: t for shard in sorted(folder.glob("*.safetensors")) for name, t in load_file(shard).items()}
    split_expert_scales(tensors)
    dequantize_stacks(tensors, config)
    for module in [
        name.rpartition(".")[0] for name in tensors if name.endswith((".weight_scale", ".weight_scale_inv"))
    ]:
        parts = {part: tensors.pop(f"{module}.{part}") for part in WEIGHT_PARTS if f"{module}.{part}" in tensors}
        tensors[f"{module}.weight"] = dequantize(parts, config)
    tensors = {name: t for name, t in tensors.items() if name.rpartition(".")[2] not in RUNTIME_SCALES}
    leftovers = [name for name, t in tensors.items() if t.element_size() == 1]
    assert not leftovers, f"still quantized: {leftovers}"
    return {name: t.float().contiguous() if t.is_floating_point() else t for name, t in tensors.items()}


def write_dequantized(folder, out):
    """A plain float32 copy of the checkpoint."""
    shutil.copytree(folder, out, ignore=shutil.ignore_patterns(*WEIGHT_FILES), dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    save_file(
        dequantized_tensors(folder, config.pop("quantization_config", None)),
        out / "model.safetensors",
        {"format": "pt"},
    )
    (out / "config.json").write_text(json.dumps(config | {"dtype": "float32"}, indent=2))
