"""Single weights, from stored tensors to what a GGUF file holds, without a model around them."""

from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

import gguf
import ml_dtypes
import numpy as np

from gguf_tools.errors import ConversionError
from gguf_tools.model import Model
from gguf_tools.output import Layout
from gguf_tools.output.chunks import chunks
from gguf_tools.output.render import render
from gguf_tools.parsing import parse_options
from gguf_tools.planning import PlannedTensor, TypePolicy, make_plan
from gguf_tools.schemes import read_quantization_config, recognize
from gguf_tools.storage import Folder, MemoryBlob, Reader, Settings, StoredTensor
from gguf_tools.targets.target import Target
from tests.support.files import DTYPE_NAMES

E4M3 = ml_dtypes.float8_e4m3fn


def inventory(tensors, files=None, **quantization):
    """`files` has the bytes of files beside config.json, and `quantization` is its quantization_config."""
    arrays = {name: np.asarray(values) for name, values in tensors.items()}
    stored = {
        name: StoredTensor(name, DTYPE_NAMES[values.dtype], values.shape, MemoryBlob(name, values.tobytes()), 0)
        for name, values in arrays.items()
    }
    folder = Folder("model", "model", {name: MemoryBlob(name, data) for name, data in (files or {}).items()})
    return recognize(
        stored, read_quantization_config(folder, Settings({"quantization_config": quantization}, "config.json"), stored)
    )


def recognized(tensors, name="weight", files=None, **quantization):
    found = inventory(tensors, files, **quantization).weights[name]
    if isinstance(found, ConversionError):
        raise found
    return found


def decoded(weight):
    with Reader() as reader:
        return weight.load(reader)


def random_e4m3(rng, *shape):
    return (rng.normal(size=shape) * 40).astype(E4M3)


@dataclass
class Written:
    tensor: PlannedTensor
    values: np.ndarray  # as the gguf package decodes them, times the side tensor if there is one
    sides: dict


def written(weight, slot="attn_q", target="b9222", headroom=False, **options):
    """Without `headroom`, for builds that need none, so that kept codes are exact."""
    name, policy = f"blk.0.{slot}.weight", TypePolicy.read(parse_options(options | {"target": target}).writing)
    with nullcontext() if headroom else mock.patch.object(Target, "needs_headroom", return_value=False):
        plan = make_plan(Model("llama", {}, {name: weight}, 0), policy)
    data = {tensor.name: bytearray() for tensor in plan.tensors}
    with Reader() as reader:
        for chunk in chunks([Layout({}, plan.tensors)]):
            with reader.frame():
                data[chunk.forms[0].tensor.name] += render(chunk, reader)[0].data.tobytes()
    tensor, blocks = plan.tensors[0], np.frombuffer(data.pop(name), np.uint8)
    if tensor.type.name == "F8_E4M3":
        values = blocks.view(E4M3).astype(np.float32)
    else:
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType(tensor.type.id))
    sides = {side.rpartition(".")[2]: np.frombuffer(each, np.float32) for side, each in data.items()}
    scales = sides.get("scale", np.ones(1, np.float32))
    return Written(tensor, (values.reshape(len(scales), -1) * scales[:, None]).reshape(weight.shape), sides)
