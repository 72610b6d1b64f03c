"""How a file holds the scales that stand beside a weight."""

from collections.abc import Collection, Mapping
from math import prod
from typing import TypeVar

from gguf_tools import ggml
from gguf_tools.gguf_file.header import ALIGNMENT, Entry
from gguf_tools.gguf_file.reading import Header, PlacedTensor
from gguf_tools.storage import Array, MemoryBlob, Reader
from gguf_tools.storage.tensor import as_float32, load_together
from gguf_tools.weights import matrix_count

# A side tensor's suffix, and the field of a matrix that it stands for.
SIDES = {"scale": "global_scale", "input_scale": "input_scale", "k_scale": "cache_scale", "v_scale": "cache_scale"}
WITHOUT_INPUT_SCALE = "ffn_gate_up_exps"  # the one slot that takes a scale and no input scale

AnyTensor = TypeVar("AnyTensor", bound=Entry | PlacedTensor)


def weight_beside(name: str, tensors: Mapping[str, AnyTensor]) -> AnyTensor | None:
    """The weight whose side tensor this is: a float for its matrix, or for each in its stack."""
    stem, _, suffix = name.rpartition(".")
    side, weight = tensors[name], tensors.get(f"{stem}.weight") if suffix in SIDES else None
    is_float = side.type in (ggml.F32, ggml.F16, ggml.BF16)
    fits = weight and is_float and len(weight.shape) > 1 and prod(side.shape) in (1, matrix_count(weight.shape))
    return weight if fits else None


def is_stray_scale(name: str, tensors: Collection[str]) -> bool:
    """That of a tied head, or some tools' X.weight.scale. No llama.cpp loads one."""
    stem, _, suffix = name.rpartition(".")
    return suffix in SIDES and f"{stem}.weight" not in tensors and (stem == "output" or stem.endswith(".weight"))


def read_side(side: PlacedTensor, reader: Reader) -> Array:
    return as_float32(side.stored.load(reader), side.type.name).ravel()


def with_sides_in_memory(header: Header) -> Header:
    """Over a network, they had better be fetched once, and side by side."""
    tensors = dict(header.tensors)
    sides = [tensor.stored for name, tensor in tensors.items() if weight_beside(name, tensors)]
    with Reader() as reader:
        for side, values in load_together(sides, reader, remote_gap=ALIGNMENT):
            blob = MemoryBlob(side.blob.label, values.tobytes())
            tensors[side.name] = tensors[side.name]._replace(blob=blob, offset=0)
    return Header(header.label, header.metadata, tensors)
