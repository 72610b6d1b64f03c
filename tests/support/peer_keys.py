"""Prints, as JSON, the hyperparameters that llama.cpp's own converter gives to each folder. It reads no weights.

Run as a script, since that converter needs its own version of the gguf package: peer_keys.py LLAMA_CPP FOLDER...
"""

import json
import sys
from pathlib import Path


def keys_of(folder):
    import conversion
    import gguf

    config = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_class(conversion.get_model_architecture(config, conversion.ModelType.TEXT))
    model = kind(folder, gguf.LlamaFileType.MOSTLY_BF16, folder / "unwritten.gguf")
    model = getattr(model, "impl", model)  # Mistral 3's class only passes calls on
    model.set_gguf_parameters()
    return {key: item.value for key, item in model.gguf_writer.kv_data[0].items()}


if __name__ == "__main__":
    source, *folders = map(Path, sys.argv[1:])
    sys.path[:1] = [str(source), str(source / "gguf-py")]
    print(json.dumps({folder.name: keys_of(folder) for folder in folders}))
