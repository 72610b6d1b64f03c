"""A Llama of any size whose weights are holes in its file."""

import json
import shutil

from tests.support.corpus import LLAMA
from tests.support.stand_ins import shapes_of, unquantized_layout, write_stand_in


def sparse_llama(folder, **settings):
    config = json.loads((LLAMA / "config.json").read_bytes()) | {"quantization_config": None} | settings
    folder.mkdir()
    write_stand_in(folder / "model.safetensors", unquantized_layout(shapes_of(config)))
    (folder / "config.json").write_text(json.dumps(config))
    for path in LLAMA.glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)
    return folder
