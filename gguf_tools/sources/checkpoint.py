"""From what a user calls a source to its folder, its config and its tensors."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf_tools.errors import OptionError, SourceError, some_of
from gguf_tools.options import HubAccess, InMemory, PathLike, is_url
from gguf_tools.sources.consolidated import PARAMS, as_config, is_consolidated, with_usual_scales, with_usual_tokenizer
from gguf_tools.sources.hub.names import hub_name, inner_path, parse_name, surely_on_hub
from gguf_tools.sources.local import ADAPTER, local_folder
from gguf_tools.sources.memory import memory_folder
from gguf_tools.sources.module_folders import module_tensors
from gguf_tools.sources.shards import read_tensors
from gguf_tools.sources.wrappers import unwrapped
from gguf_tools.storage import Folder, Settings, StoredTensor

UNAPPLIED = "The LoRA adapter beside the weights was not applied. If it is not in them already, pass --merge."


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, StoredTensor]
    header_notes: list[Settings]
    warnings: tuple[str, ...] = ()


def open_checkpoint(folder: Folder, tensors: dict[str, StoredTensor] | None = None) -> Checkpoint:
    """`tensors` are those of a source that has them outside its folder."""
    tensors, header_notes = read_tensors(folder) if tensors is None else (tensors, [])
    tensors = with_usual_scales(tensors) if is_consolidated(folder) else tensors
    warnings = (UNAPPLIED,) if ADAPTER in folder else ()
    return Checkpoint(unwrapped(tensors) | module_tensors(folder), header_notes, warnings)


def read_config(folder: Folder, overrides: Mapping[str, Any]) -> Settings:
    """`overrides` has dotted keys, such as rope_parameters.factor."""
    name = PARAMS if is_consolidated(folder) else "config.json"
    if name not in folder:
        way_out = "Give the folder that holds it and the safetensors files."
        if files := sorted(name for name in folder.files if name.endswith(".gguf")):
            way_out += f" For a GGUF file, add its name: {some_of(files)}."
        raise SourceError(f"{folder.label}: has no config.json. {way_out}", code="not_found")
    values = dict(folder.read_settings(name).values)
    for key, value in overrides.items():
        *path, leaf = key.split(".")
        section = values
        for step in path:
            inner = section.get(step)
            section[step] = dict(inner) if isinstance(inner, dict) else {}
            section = section[step]
        section[leaf] = value
    return as_config(Settings(values, name)) if name == PARAMS else Settings(values, name)


def open_folder(source: PathLike | InMemory, stream: bool, hub: HubAccess) -> Folder:
    """For anything but the source itself, give `for_other_models(hub)`."""
    if name := hub_name(source, hub):
        from gguf_tools.sources.hub.repository import hub_folder

        return with_usual_tokenizer(hub_folder(name, hub, keep=not stream))
    if hub.revision:
        raise OptionError("--revision: is for a model on the hub, but the source is on this machine. Leave it out.")
    if isinstance(source, InMemory):
        if hub.subfolder:
            raise OptionError("--subfolder: is for a folder, but the source is in memory. Leave it out.")
        return memory_folder(source)
    if isinstance(source, str) and not os.path.lexists(source) and (plain := surely_on_hub(source)):
        raise SourceError(
            f"{source}: does not exist. Check the path; if it is on the hub, give {plain}.", code="not_found"
        )
    return with_usual_tokenizer(local_folder(Path(source), inner_path(hub.subfolder)))


def for_other_models(hub: HubAccess) -> HubAccess:
    """A base, an adapter or a tokenizer shares the source's token and cache, but not its place."""
    return HubAccess(hub.token, hub.cache_dir)


def without_url(source: PathLike) -> str:
    """A hub page's address becomes its id, so that both give the same file."""
    return parse_name(source).as_source if isinstance(source, str) and is_url(source) else os.fspath(source)
