"""Reads an adapter's tensors as changes to the model's parameters. Every tensor is part of one, or is refused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gguf_tools import limits
from gguf_tools.adapters.config import check_config, factor
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.sources.adapter import Adapter
from gguf_tools.sources.wrappers import OUTERMOST
from gguf_tools.storage import FLOATS, Array, Settings
from gguf_tools.weights import Weight, plain

ROLES = {
    "lora_A.weight": "down",
    "lora_B.weight": "up",
    "lora_embedding_A": "embedding_down",
    "lora_embedding_B": "embedding_up",
    "lora_B.bias": "added",
    "lora_magnitude_vector": "lengths",
    "lora_magnitude_vector.weight": "lengths",
    "token_adapter.trainable_tokens_delta": "tokens",
}
ROLE = re.compile(rf"(.+)\.({'|'.join(map(re.escape, ROLES))})")
# The marks of torch.compile and FSDP; the name of PEFT's adapter, where a trainer saved its state as it was.
MARKS = re.compile(r"(?<![^.])(_orig_mod|_(fsdp|checkpoint)_wrapped_module|modules_to_save)\.|\.default(?![^.])")
INNER = ".base_layer"


@dataclass
class Change:
    """To one parameter, as it is named in memory."""

    name: str
    label: str  # one of the adapter's tensors, for messages
    up: Weight | None = None
    down: Weight | None = None
    module: str = ""  # by which the config may give it an alpha of its own
    is_stack: bool = False  # of experts
    is_embedding: bool = False
    lengths: Weight | None = None
    added: Weight | None = None
    tokens: tuple[Array, Weight] | None = None
    replacement: Weight | None = None
    was_trained: bool = False  # the replacement, which is otherwise a copy that PEFT saves in case it has grown


def read_changes(adapter: Adapter) -> list[Change]:
    config = adapter.config
    check_config(config)
    modules: dict[str, dict[str, Weight]] = {}
    changes: dict[str, Change] = {}
    for stored, tensor in adapter.tensors.items():
        if tensor.dtype not in FLOATS or 0 in tensor.shape:
            raise SourceError(f"{stored}: is {tensor}, which no LoRA adapter has. Save the adapter again with PEFT.")
        name = MARKS.sub("", stored[found.end() :] if (found := OUTERMOST.match(stored)) else stored)
        if role := ROLE.fullmatch(name):
            modules.setdefault(role[1], {})[ROLES[role[2]]] = plain(tensor)
        elif ".original_module." not in name:
            name = name.replace(INNER, "").replace(".token_adapter", "")
            changes[name] = Change(name, stored, replacement=plain(tensor), was_trained=_was_trained(name, config))
    for module, parts in modules.items():
        for name, fields in _fields(module, parts, config):
            vars(changes.setdefault(name, Change(name, next(iter(parts.values())).name))).update(fields)
    if not changes:
        raise SourceError(f"{adapter.folder.label}: has no tensors in its adapter. Save it again, with its weights.")
    return list(changes.values())


def _fields(module: str, parts: dict[str, Weight], config: Settings) -> Iterator[tuple[str, dict[str, object]]]:
    label, parameter = next(iter(parts.values())).name, _parameter(module, config)
    module = module.replace(INNER, "")
    name = f"{module}.{parameter or 'weight'}"
    if "tokens" in parts:
        yield name, {"tokens": (_token_numbers(module, parts["tokens"], config), parts["tokens"])}
    if parts.keys() == {"tokens"}:
        return
    is_embedding = "embedding_up" in parts
    up, down = (parts.get(f"embedding_{half}" if is_embedding else half) for half in ("up", "down"))
    if not up or not down or (len(up.shape), len(down.shape)) != (2, 2) or up.shape[1] != down.shape[0]:
        raise SourceError(f"{label}: is not one of two matrices A and B that fit. Save the adapter again with PEFT.")
    if config.flag("use_dora", False) != ("lengths" in parts):
        raise config.invalid("use_dora", f"true only if {module} has a lora_magnitude_vector")
    yield (
        name,
        {
            **{"up": up, "down": down, "module": name if parameter else module, "lengths": parts.get("lengths")},
            **{"is_stack": parameter not in (None, "weight"), "is_embedding": is_embedding},
        },
    )
    if "added" in parts:
        yield f"{module}.bias", {"added": parts["added"].times(factor(config, module, up.shape[1]))}


def _parameter(module: str, config: Settings) -> str | None:
    """The one of `target_parameters` that a pair is for. PEFT wraps a module once for each, the first innermost."""
    plain_name = module.replace(INNER, "")
    targets = (f".{target}".rpartition(".") for target in config.list_of("target_parameters", str))
    names = sorted({name for holder, _, name in targets if f".{plain_name}".endswith(holder)}, key=_as_registered)
    names = [name for name in names if name == "weight" or "experts" in plain_name.rpartition(".")[2]]
    depth = module.count(INNER)
    if depth >= max(len(names), 1):
        raise UnsupportedError(f"{module}: has more pairs than target_parameters names. Use this adapter's own config.")
    return names[-1 - depth] if names else None


def _as_registered(name: str) -> tuple[bool, str]:
    return name.startswith("down"), name


def _was_trained(name: str, config: Settings) -> bool:
    is_listed = any(f"{saved}." in name for saved in config.list_of("modules_to_save", str))
    return is_listed or not name.endswith(".weight") or not re.search("embed|lm_head|wte|output", name.split(".")[-2])


def _token_numbers(module: str, rows: Weight, config: Settings) -> Array:
    holder, key = config, "trainable_token_indices"
    if isinstance(config.values.get(key), dict):
        holder = config.section(key)
        key = next((each for each in holder if module.endswith(each)), next(iter(holder), key))  # or it is tied to it
    numbers = holder.list_of(key, int)
    if rows.shape[:-1] != (len(numbers),) or not all(0 <= number < limits.VOCABULARY for number in numbers):
        raise holder.invalid(key, f"the numbers of the {rows.shape[0]} tokens that {rows.name} has")
    return np.array(numbers)
