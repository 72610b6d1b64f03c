"""Reads and edits checkpoints and GGUF files without the product's code."""

import json
from contextlib import contextmanager

import gguf
import ml_dtypes
import numpy as np

DTYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def read_tensors(folder):
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        data = bytearray(path.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if name != "__metadata__":
                first, last = entry["data_offsets"]
                tensors[name] = np.frombuffer(data[start + first : start + last], DTYPES[entry["dtype"]]).reshape(
                    entry["shape"]
                )
    return tensors


def write_tensors(path, tensors, notes=None):
    header, offset = {"__metadata__": notes} if notes else {}, 0
    for name, values in tensors.items():
        header[name] = {
            "dtype": DTYPE_NAMES[values.dtype],
            "shape": values.shape,
            "data_offsets": [offset, offset + values.nbytes],
        }
        offset += values.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(
        b"".join([len(text).to_bytes(8, "little"), text, *(values.tobytes() for values in tensors.values())])
    )


@contextmanager
def edit_tensors(folder):
    tensors = read_tensors(folder)
    yield tensors
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    write_tensors(folder / "model.safetensors", tensors)


@contextmanager
def edit_json(folder, name="config.json"):
    path = folder / name
    content = json.loads(path.read_bytes()) if path.exists() else {}
    yield content
    path.write_text(json.dumps(content))


def nvfp4_values(codes, scales):
    """Without the global scale."""
    nibbles = np.stack([codes & 15, codes >> 4], axis=-1).reshape(*codes.shape[:-1], -1)
    return nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32) * scales.astype(np.float32).repeat(16, axis=-1)


def as_nvfp4(name, values):
    """A matrix's tensors, rounded and stored as ModelOpt does it."""
    blocks = values.astype(np.float32).reshape(len(values), -1, 16)
    global_scale = np.abs(blocks).max() / np.float32(6 * 448)
    scales = (np.abs(blocks).max(axis=-1) / 6 / global_scale).clip(2**-9, 448).astype(ml_dtypes.float8_e4m3fn)
    steps = scales.astype(np.float32)[..., None] * global_scale
    codes = (blocks / steps).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8).reshape(len(blocks), -1)
    packed = codes[:, ::2] | (codes[:, 1::2] << 4)
    return {name: packed, f"{name}_scale": scales, f"{name}_scale_2": np.array(global_scale)}


def stored_nvfp4(tensors, name):
    return nvfp4_values(tensors[name], tensors[f"{name}_scale"]) * tensors[f"{name}_scale_2"]


def gguf_metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def gguf_tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def gguf_values(path):
    """Each tensor as the gguf package decodes it, with no side tensor applied."""
    return {
        name: gguf.dequantize(tensor.data, tensor.tensor_type).reshape(tensor.shape[::-1].tolist())
        for name, tensor in gguf_tensors(path).items()
    }


def gguf_data(path):
    return {name: (tensor.tensor_type, tensor.data.tobytes()) for name, tensor in gguf_tensors(path).items()}


def rewrite_gguf(path, change):
    """`change(metadata, tensors)` edits dictionaries of `gguf.GGUFValue` and of (data, type)."""
    fields = {key: field for key, field in gguf.GGUFReader(path).fields.items() if not key.startswith("GGUF.")}
    metadata = {key: gguf.GGUFValue(field.contents(), *field.types) for key, field in fields.items()}
    tensors = {name: (np.array(tensor.data), tensor.tensor_type) for name, tensor in gguf_tensors(path).items()}
    change(metadata, tensors)
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0] = metadata
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
