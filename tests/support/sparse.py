"""Checkpoints of any size whose weights are holes in their files."""

import json
import shutil
from math import prod

from gguf_tools.architectures import find_family, source_shapes
from gguf_tools.storage import Settings
from tests.support.corpus import LLAMA


def sparse_llama(folder, **settings):
    config = json.loads((LLAMA / "config.json").read_bytes()) | {"quantization_config": None} | settings
    header, offset = {}, 0
    for name, shape in source_shapes(find_family(Settings(config, "")), Settings(config, "")).items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, offset := offset + 2 * prod(shape)]}
    text = json.dumps(header).encode()
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + offset)
    (folder / "config.json").write_text(json.dumps(config))
    for path in LLAMA.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    return folder
