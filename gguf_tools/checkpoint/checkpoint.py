"""A checkpoint: its folder, its config and its tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gguf_tools.checkpoint.shards import read_tensors
from gguf_tools.errors import ConversionError, SourceError, UnsupportedError
from gguf_tools.storage import Folder, Settings, StoredTensor

# What torch.compile, PEFT and distributed training put before every name.
WRAPPERS = re.compile(r"(?:_orig_mod\.|base_model\.model\.|module\.|_fsdp_wrapped_module\.)+")


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    config: Settings
    tensors: dict[str, StoredTensor]
    warnings: tuple[str, ...] = ()


def open_checkpoint(folder: Folder, config: Settings, tensors: dict[str, StoredTensor] | None = None) -> Checkpoint:
    """`tensors` are those of a source that has them outside its folder."""
    tensors = read_tensors(folder) if tensors is None else tensors
    if any(map(WRAPPERS.match, tensors)):
        tensors = _unwrapped(tensors)
    beside = "adapter_config.json" in folder
    warnings = ("The LoRA adapter beside the weights was not applied. Merge it first, if it is not merged.",) * beside
    return Checkpoint(folder, config, tensors, warnings)


def read_config(folder: Folder, overrides: Mapping[str, Any]) -> Settings:
    """`overrides` has dotted keys, such as rope_parameters.factor."""
    if "config.json" not in folder:
        raise _no_config(folder)
    values = dict(folder.read_settings("config.json").values)
    for key, value in overrides.items():
        *path, leaf = key.split(".")
        section = values
        for step in path:
            inner = section.get(step)
            section[step] = dict(inner) if isinstance(inner, dict) else {}
            section = section[step]
        section[leaf] = value
    return Settings(values, "config.json")


def _unwrapped(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    renamed: dict[str, StoredTensor] = {}
    for name, tensor in tensors.items():
        wrapper = WRAPPERS.match(name)
        if renamed.setdefault(name[wrapper.end() :] if wrapper else name, tensor) is not tensor:
            raise SourceError(f"{name}: is stored both with and without a wrapper's prefix. Save the model again.")
    return renamed


def _no_config(folder: Folder) -> ConversionError:
    if "adapter_config.json" in folder:
        return UnsupportedError(
            f"{folder.label}: is a LoRA adapter, not a whole model. Merge it into its base with PEFT's "
            "merge_and_unload and convert that, or use llama.cpp's convert_lora_to_gguf.py."
        )
    if "params.json" in folder:
        return UnsupportedError(
            f"{folder.label}: has params.json but no config.json, so it is in Meta's or Mistral's own layout. "
            "Convert the model's transformers release instead."
        )
    return SourceError(f"{folder.label}: has no config.json. Give the folder that holds it and the safetensors files.")
