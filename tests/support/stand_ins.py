"""Checkpoints that are all header. Their weights are a hole in a sparse file, so any size costs no disk."""

import json
from math import prod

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
SCALAR = np.float32(0.5).tobytes()


def write_stand_in(path, layout):
    """`layout` has the dtype and shape of each tensor. Scalars, which are scales in F32, are one half."""
    scalars = {name: entry for name, entry in layout.items() if entry == ("F32", ())}
    sizes = {name: np.dtype(dtype).itemsize for name, dtype in DTYPES.items()}
    header, offset = {}, 0
    for name, (dtype, shape) in (scalars | layout).items():
        end = offset + prod(shape) * sizes[dtype]
        header[name], offset = {"dtype": dtype, "shape": shape, "data_offsets": (offset, end)}, end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text + SCALAR * len(scalars))
        file.truncate(8 + len(text) + offset)


def shapes_of(config):
    settings = Settings(config, "config.json")
    return source_shapes(find_family(settings), settings)


def add_blank_model(folder, size, config=NARROW_LLAMA):
    """Makes a folder of tokenizer files a checkpoint whose embedding has `size` rows."""
    config = config | {"vocab_size": size}
    (folder / "config.json").write_text(json.dumps(config))
    write_stand_in(folder / "model.safetensors", {name: ("BF16", shape) for name, shape in shapes_of(config).items()})
    return folder
