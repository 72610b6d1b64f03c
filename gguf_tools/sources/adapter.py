"""Finds a PEFT adapter's files, and the base that it was trained on."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf_tools.errors import OptionError, SourceError
from gguf_tools.options import HubAccess, InMemory, is_hub_id
from gguf_tools.sources.checkpoint import open_folder
from gguf_tools.sources.local import ADAPTER, local_folder
from gguf_tools.sources.memory import LABEL, need_torch
from gguf_tools.sources.safetensors import read_header
from gguf_tools.sources.shards import has_weights
from gguf_tools.storage import Folder, Reader, Settings, StoredTensor

SAFETENSORS, PICKLED = "adapter_model.safetensors", "adapter_model.bin"
STEP = re.compile(r"checkpoint-([0-9]{1,12})")
BITSANDBYTES = re.compile(r"(?i)([-_]unsloth)?[-_](bnb|bitsandbytes)[-_]?([48][-_]?bit|nf4)?$")
GIVE_BASE = "Give it with --base: a folder, a hub id or its GGUF file."
# In a model's state dict, PEFT puts the adapter's name after each of these.
HOLDERS = r"lora_(?:embedding_)?[AB]|lora_magnitude_vector|modules_to_save|trainable_tokens_delta"


@dataclass(frozen=True)
class Adapter:
    folder: Folder
    config: Settings
    tensors: Mapping[str, StoredTensor]
    share: float = 1.0  # its weight, in a merge


def is_adapter(folder: Folder) -> bool:
    """And no whole model, beside which some trainers leave one."""
    return ADAPTER in folder and not ("config.json" in folder and has_weights(folder))


def last_save(folder: Folder) -> Folder:
    """A run that did not end has nothing in its folder but the saves that it made on the way."""
    if folder.repo or ADAPTER in folder or has_weights(folder) or not os.path.isdir(folder.label):
        return folder
    saves = {
        int(step[1]): path
        for path in Path(folder.label).glob("checkpoint-*")
        if (step := STEP.fullmatch(path.name)) and any(os.path.isfile(path / name) for name in (ADAPTER, "config.json"))
    }
    if not saves:
        return folder
    last = local_folder(saves[max(saves)])
    note = f"{last.name} was taken, the last of the trainer's saves. For another, give its folder."
    return replace(last, name=folder.name, files={**folder.files, **last.files}, notes=[*last.notes, note])


def open_adapter(folder: Folder, share: float = 1.0) -> Adapter:
    if ADAPTER not in folder:
        raise SourceError(
            f"{folder.label}: has no {ADAPTER}, so it is no adapter. Give the folder that PEFT saved.", code="not_found"
        )
    with Reader() as reader:
        if SAFETENSORS in folder:
            shard = read_header(folder.files[SAFETENSORS], reader)
        elif PICKLED in folder:
            need_torch(folder.label)
            from gguf_tools.sources.pickled import read_pickled

            shard = read_pickled(folder.files[PICKLED], reader)
        else:
            raise SourceError(
                f"{folder.label}: has an {ADAPTER}, but no {SAFETENSORS}. Finish the download.", code="not_found"
            )
    return Adapter(folder, folder.read_settings(ADAPTER), {tensor.name: tensor for tensor in shard.tensors}, share)


def named_base(adapter: Adapter, stream: bool, hub: HubAccess) -> Folder:
    """The one that its config names: a path from here or from beside the adapter, or a hub id."""
    name = adapter.config.text("base_model_name_or_path", "")
    if not name or "\0" in name:
        raise SourceError(f"{ADAPTER}: does not name the adapter's base model. {GIVE_BASE}")
    for path in Path(name), Path(os.path.abspath(adapter.folder.label)).parent / name:
        if not adapter.folder.repo and os.path.isfile(path / "config.json"):  # a stranger's names no file of ours
            return local_folder(path)
    if not is_hub_id(name):
        raise SourceError(
            f"{ADAPTER}: names the base {name}, which is no model on this machine. {GIVE_BASE}", code="not_found"
        )
    if BITSANDBYTES.search(name):
        raise bitsandbytes_refusal(name)
    try:
        return open_folder(f"{name}@{adapter.config.text('revision', 'main')}", stream, hub)
    except SourceError as error:
        raise SourceError(
            f"{ADAPTER}: names the base {name}, which cannot be read. {GIVE_BASE}", *error.args, code=error.code
        ) from error


def bitsandbytes_refusal(name: str) -> SourceError:
    original = BITSANDBYTES.sub("", name)
    return SourceError(
        f"{name}: is the adapter's base, and a bitsandbytes copy of another model. Give that model with --base"
        + (f", which is probably {original}." if original != name else "."),
        code="unsupported",
    )


def split_peft_model(
    source: InMemory, folder: Folder, tensors: Mapping[str, StoredTensor]
) -> tuple[Adapter, dict[str, StoredTensor]]:
    """Its active adapter as PEFT would save it, and the base's tensors."""
    model: Any = source.weights
    active = model.active_adapters() if callable(model.active_adapters) else model.active_adapters
    if len(active) != 1 or any(getattr(module, "merged", False) for module in model.modules()):
        raise OptionError(
            f"{LABEL}: must have one active adapter, which is not merged. Call set_adapter or unmerge_adapter, or "
            "give the result of merge_and_unload."
        )
    config = json.loads(json.dumps(model.peft_config[active[0]].to_dict(), default=sorted))  # it has sets and enums
    trains_biases = config.get("bias", "none") != "none"
    own, base = dict[str, StoredTensor](), dict[str, StoredTensor]()
    for name, tensor in tensors.items():
        if held := re.fullmatch(rf"(.*\.(?:{HOLDERS}))\.([^.]+)(.*)", name):
            own |= {held[1] + held[3]: tensor} if held[2] == active[0] else {}
        else:
            base[re.sub(r"\.(original_module|token_adapter)\.", ".", name)] = tensor
            own |= {name: tensor} if trains_biases and name.endswith(".bias") else {}
    return Adapter(folder, Settings(config, "peft_config"), own), base


def with_files_of(base: Folder, adapter: Folder, vocabularies: Mapping[str, object]) -> Folder:
    """The merged model's folder. It has the adapter's name, and whatever that has for its tokenizer and its chats."""
    own = {name: file for name, file in adapter.files.items() if name != "config.json" and not _is_weights(name)}
    outdated = set(vocabularies) | {"merges.txt", "added_tokens.json"} if own.keys() & vocabularies.keys() else set()
    if "chat_template" in adapter.read_settings("tokenizer_config.json"):
        outdated |= {"chat_template.jinja", "chat_template.json"}
    files = {name: file for name, file in base.files.items() if name not in outdated} | own
    return replace(adapter, files=files, chosen=base.chosen, notes=[*base.notes, *adapter.notes])


def _is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".index.json"))
