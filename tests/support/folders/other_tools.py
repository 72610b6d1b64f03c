"""What other programs make of a checkpoint."""

import hashlib
import json

import numpy as np

from tests.support.folders.editing import (
    Tensor,
    edit,
    edit_tensors,
    read_tensors,
    remove,
    tensor,
    unsigned,
    write_shard,
)


def replace_by_pointer(path):
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7e' * 32}\nsize {path.stat().st_size}\n")


def move_to_hub_cache(folder, revision="5a" * 20):
    repo = folder.parent / "models--acme--tiny"
    snapshot = repo / "snapshots" / revision
    for path in (snapshot, repo / "blobs", repo / "refs"):
        path.mkdir(parents=True, exist_ok=True)
    for path in list(folder.iterdir()):
        blob = hashlib.sha256(path.read_bytes()).hexdigest()
        path.replace(repo / "blobs" / blob)
        (snapshot / path.name).symlink_to(f"../../blobs/{blob}")
    folder.rmdir()
    (repo / "refs/main").write_text(revision)
    return snapshot


def take_unlabelled(folder):
    """Removes the weights and whatever says that they are quantized, and returns the tensors."""
    tensors = read_tensors(folder)
    remove(folder, "*.safetensors*", "hf_quant_config.json")
    with edit(folder) as config:
        del config["quantization_config"]
    return tensors


def nvfp4_modules(tensors):
    return [name.removesuffix(".weight_scale_2") for name in tensors if name.endswith(".weight_scale_2")]


def take_decoded(folder):
    """Likewise, with ModelOpt's NVFP4 weights in F32."""
    tensors = take_unlabelled(folder)
    levels = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
    for module in nvfp4_modules(tensors):
        codes = unsigned(tensors[f"{module}.weight"])
        exponent, fraction = np.divmod(unsigned(tensors[f"{module}.weight_scale"]).astype(int), 8)
        scales = (fraction / 8 + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 7)
        values = levels[np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)] * scales.repeat(16, 1)
        tensors[f"{module}.weight"] = tensor(
            "F32", values * np.frombuffer(tensors[f"{module}.weight_scale_2"].data, "<f4")
        )
    return {name: t for name, t in tensors.items() if not name.endswith(("_scale", "_scale_2"))}


def stack_as_mlx(tensors, **projections):
    """Each keyword is MLX's name for a projection, and its value the stored one."""
    for new, old in projections.items():
        for block in [name.split(".experts.")[0] for name in tensors if name.endswith(f".experts.0.{old}.weight")]:
            parts = []
            while part := tensors.pop(f"{block}.experts.{len(parts)}.{old}.weight", None):
                parts.append(part)
            tensors[f"{block}.switch_mlp.{new}.weight"] = Tensor(
                parts[0].dtype, [len(parts), *parts[0].shape], b"".join(part.data for part in parts)
            )
    return tensors


def save_as_comfy(folder):
    """The even column goes in the high nibble, and block scales into cuBLAS's tiles of 128 by 4."""
    tensors = take_unlabelled(folder)
    layers = {
        name.removesuffix(".weight"): {"format": "float8_e4m3fn"}
        for name, t in tensors.items()
        if name.endswith(".weight") and t.dtype == "F8_E4M3"
    }
    for module in nvfp4_modules(tensors):
        codes, scales = tensors[f"{module}.weight"], tensors[f"{module}.weight_scale"]
        tiles = unsigned(scales).reshape(-1, 4, 32, scales.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4)
        tensors[f"{module}.weight"] = codes._replace(data=(unsigned(codes) << 4 | unsigned(codes) >> 4).tobytes())
        tensors[f"{module}.weight_scale"] = scales._replace(data=tiles.tobytes())
        layers[module] = {"format": "nvfp4"}
    write_shard(
        folder / "model.safetensors",
        tensors,
        _quantization_metadata=json.dumps({"format_version": "1.0", "layers": layers}),
    )


def save_as_gptqmodel_fp8(folder, suffix, method, **more):
    """GPTQModel stores 448 / amax and divides by it, under the name that others give a multiplier."""
    with edit_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith(suffix)]:
            scale = tensors.pop(name)
            tensors[name.removesuffix(suffix) + ".weight_scale_inv"] = tensor(
                "F32", 1 / unsigned(scale, "<f4"), scale.shard
            )
    remove(folder, "hf_quant_config.json")
    with edit(folder) as config:
        config["quantization_config"] = {
            "quant_method": "fp8",
            "method": "fp8",
            "bits": 8,
            "group_size": -1,
            "desc_act": False,
            "lm_head": False,
            "format": "float8_e4m3fn",
            "checkpoint_format": "float8_e4m3fn",
            "pack_dtype": "int32",
            "weight_scale_method": method,
            "weight_scale_semantics": "inverse",
            **more,
        }


def declare_rotation(folder, *locations):
    apply = [
        {"targets": ["re:.*_proj$"], "location": location, "inverse": location.endswith("_input")}
        for location in locations
    ]
    with edit(folder) as config:
        config["quantization_config"]["transform_config"] = {
            "config_groups": {"R1": {"type": "hadamard", "apply": apply}}
        }


def write_adapter(folder, width):
    name = "base_model.model.model.layers.0.self_attn.q_proj.lora_{}.weight".format
    folder.mkdir(parents=True, exist_ok=True)
    write_shard(
        folder / "adapter_model.safetensors",
        {name("A"): tensor("F32", np.ones((8, width))), name("B"): tensor("F32", np.ones((width, 8)))},
    )
    with edit(folder, "adapter_config.json") as config:
        config.update(
            peft_type="LORA", base_model_name_or_path="acme/tiny", r=8, lora_alpha=16, target_modules=["q_proj"]
        )
