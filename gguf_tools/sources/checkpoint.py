"""A checkpoint: its folder, its config and its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gguf_tools.errors import ConversionError, SourceError, UnsupportedError
from gguf_tools.sources.shards import read_tensors
from gguf_tools.sources.wrappers import unwrapped
from gguf_tools.storage import Folder, Settings, StoredTensor


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    config: Settings
    tensors: dict[str, StoredTensor]
    header_notes: list[Settings]
    warnings: tuple[str, ...] = ()


def open_checkpoint(folder: Folder, config: Settings, tensors: dict[str, StoredTensor] | None = None) -> Checkpoint:
    """`tensors` are those of a source that has them outside its folder."""
    tensors, header_notes = read_tensors(folder) if tensors is None else (tensors, [])
    beside = "adapter_config.json" in folder
    warnings = ("The LoRA adapter beside the weights was not applied. Merge it first, if it is not merged.",) * beside
    return Checkpoint(folder, config, unwrapped(tensors), header_notes, warnings)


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
