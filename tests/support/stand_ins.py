"""Checkpoints that are all header. Their weights are a hole in a sparse file, so any size costs no disk."""

import json
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.storage import Settings
from tests.support.files import DTYPES

NARROW_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "tie_word_embeddings": True,
}


class Stored(NamedTuple):
    dtype: str
    shape: tuple
    data: bytes = b""  # only of the small tensors that planning reads


def write_stand_in(path, layout):
    @cache
    def described(tensor):
        size = prod(tensor.shape) * np.dtype(DTYPES[tensor.dtype]).itemsize
        return f'"dtype":"{tensor.dtype}","shape":{list(tensor.shape)}', size

    small = {name: tensor for name, tensor in layout.items() if tensor.data}
    entries, offset = [], 0
    for name, tensor in (small | layout).items():
        description, size = described(tensor)
        entries.append(f'"{name}":{{{description},"data_offsets":[{offset},{offset + size}]}}')
        offset += size
    text = f"{{{','.join(entries)}}}".encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(tensor.data for tensor in small.values())])
        file.truncate(8 + len(text) + offset)


def unquantized(name, shape):
    return Stored("I64" if name.endswith("tid2eid") else "BF16", shape)


def unquantized_layout(shapes):
    return {name: unquantized(name, shape) for name, shape in shapes.items()}


def shapes_of(config):
    settings = Settings(config, "config.json")
    return source_shapes(find_family(settings), settings)


def add_blank_model(folder, size, config=NARROW_LLAMA):
    """Makes a folder of tokenizer files a checkpoint whose embedding has `size` rows."""
    config = config | {"vocab_size": size}
    (folder / "config.json").write_text(json.dumps(config))
    write_stand_in(folder / "model.safetensors", unquantized_layout(shapes_of(config)))
    return folder
