"""A model in memory, as the folder that saving it would give."""

import json
import os
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.options import InMemory
from gguf_tools.sources.local import local_folder
from gguf_tools.storage import Blob, Folder, MemoryBlob, StoredTensor

LABEL = "the model in memory"


def memory_folder(source: InMemory) -> Folder:
    config = getattr(source.weights, "config", None) if source.config is None else source.config
    files = _tokenizer_files(source.tokenizer) | {"config.json": _json_file("config.json", config)}
    if (generation := getattr(source.weights, "generation_config", None)) is not None:
        files["generation_config.json"] = _json_file("generation_config.json", generation)
    return Folder(LABEL, source.name or Path(getattr(config, "name_or_path", "")).name or "model", files)


def memory_tensors(source: InMemory) -> dict[str, StoredTensor]:
    need_torch(LABEL)
    from gguf_tools.sources.torch_tensors import stored_tensors

    state = source.weights.state_dict() if hasattr(source.weights, "state_dict") else source.weights
    if not isinstance(state, Mapping):
        raise OptionError(f"weights: is a {type(state).__name__}. Give a model or a state dict.")
    return stored_tensors(state)


def need_torch(label: str) -> None:
    if find_spec("torch") is None:
        raise UnsupportedError(
            f"{label}: has torch's tensors (pickled weights) but no safetensors, and torch is not installed. "
            "Install this package's `torch` extra, or run `pip install torch`."
        )


def _json_file(name: str, settings: Any) -> Blob:
    if hasattr(settings, "to_json_string"):
        return MemoryBlob(name, settings.to_json_string().encode())
    try:
        return MemoryBlob(name, json.dumps(dict(settings)).encode())
    except (TypeError, ValueError) as error:
        raise OptionError(f"config: is missing or is not JSON ({error}). Give a config or its mapping.") from None


def _tokenizer_files(tokenizer: Any) -> dict[str, Blob]:
    if isinstance(tokenizer, str | os.PathLike):
        return dict(local_folder(Path(tokenizer)).files)
    if not hasattr(tokenizer, "save_pretrained"):
        raise OptionError(f"tokenizer: is a {type(tokenizer).__name__}. Give a transformers tokenizer or a folder.")
    with tempfile.TemporaryDirectory() as place:
        tokenizer.save_pretrained(place)
        return {name: MemoryBlob(name, Path(place, name).read_bytes()) for name in local_folder(Path(place)).files}
