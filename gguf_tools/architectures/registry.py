"""Finds the family of a config or of an architecture, and loads no other."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from gguf_tools.architectures import families
from gguf_tools.architectures.family import Family
from gguf_tools.architectures.pooling import CLASSIFIER
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.model import Traits
from gguf_tools.storage import Settings

FOLDER = Path(families.__file__).parent
# Training wrappers whose names transformers has saved in place of the model's.
WRAPPERS = ("OptimizedModule", "DistributedDataParallel", "FullyShardedDataParallel", "PeftModelForCausalLM")
OTHER_HEAD = re.compile(r"For(?!CausalLM|ConditionalGeneration)[A-Z]")


def all_families() -> list[Family]:
    return [family for module in _sources() for family in _families_of(module)]


def traits_of(architecture: str) -> Traits:
    family = _find(architecture, lambda family: [family.architecture] * family.has_layers)
    return family.traits if family else Traits()


def measurements_of(architecture: str) -> dict[str, Any]:
    """What `probe` found on the known builds: the TOML file beside the architecture's family, if there is one."""
    name = f"{architecture}.toml"  # which may come from a stranger's file
    return tomllib.loads((FOLDER / name).read_text("utf-8")) if name in os.listdir(FOLDER) else {}


def find_family(config: Settings, chosen: str | None = None) -> Family:
    """`chosen` is the user's word for it: a class, a model type or a family's name."""
    if chosen is not None:
        return _named(chosen)

    classes = [name.removeprefix("FSDP") for name in config.list_of("architectures", str) if name not in WRAPPERS]
    model_type = config.text("model_type", "")
    if family := next(filter(None, map(_of_class, classes)), None):
        return family
    of_type = _find(model_type, lambda family: family.model_types)
    # A bare backbone, such as LlamaModel, is complete if its head is tied; the accounting will tell.
    if of_type and all(_of_class(f"{name.removesuffix('Model')}ForCausalLM") for name in classes):
        return of_type
    if not classes and not model_type:
        raise UnsupportedError("config.json: names no architectures and no model_type. Pass --architecture NAME.")
    name = classes[0] if classes else model_type
    _refuse_if_unrunnable(name, "config.json")
    refusal = (
        f"config.json: the architecture {name} is not supported; `gguf-convert architectures` lists those that are."
    )
    if of_type and name.endswith(CLASSIFIER):
        raise UnsupportedError(
            f"{refusal} Its head that scores a text cannot be kept in a file of {of_type.architecture}."
        )
    # Without code of its own, transformers would load it as that model type. A name's likeness proves nothing.
    if of_type and "auto_map" not in config and not OTHER_HEAD.search(name):
        raise UnsupportedError(
            f"{refusal} Its model_type is {model_type}: if only the class was renamed, pass --architecture "
            f"{of_type.classes[0]}."
        )
    raise UnsupportedError(f"{refusal} Try llama.cpp's own converter.")


def _named(chosen: str) -> Family:
    names = {name: each for each in all_families() for name in (each.name, *each.model_types, *each.classes)}
    if family := {name.lower(): family for name, family in names.items()}.get(chosen.lower()):
        return family
    _refuse_if_unrunnable(chosen, "--architecture")
    nearest = difflib.get_close_matches(chosen[:100], names, 1, 0)[0]
    raise OptionError(f"--architecture: {chosen} is unknown. The nearest known one is {nearest}.")


def _refuse_if_unrunnable(name: str, subject: str) -> None:
    from gguf_tools.architectures.families._unrunnable import DIFFERENCES

    for names, difference in DIFFERENCES.items():
        if name in names:
            raise UnsupportedError(f"{subject}: {name} {difference}. No GGUF of it is right: use another runtime.")


def _of_class(name: str) -> Family | None:
    return _find(name, lambda family: family.classes)


def _find(name: str, names_of: Callable[[Family], Sequence[str]]) -> Family | None:
    """Searching the files' text takes a hundredth of the time of importing them. In a file, the last family wins."""
    modules = sorted((module for module, text in _sources().items() if f'"{name}"' in text), key=name.__ne__)
    return next((each for module in modules for each in _families_of(module)[::-1] if name in names_of(each)), None)


@cache
def _sources() -> dict[str, str]:
    """A family with much to say is a package."""
    paths = {path.stem: path for path in FOLDER.glob("[!_]*.py") if not path.stem.endswith("_tower")}
    paths |= {path.parent.name: path for path in FOLDER.glob("*/__init__.py")}
    return {module: paths[module].read_text("utf-8") for module in sorted(paths)}


def _families_of(module: str) -> list[Family]:
    return list(import_module(f"{families.__name__}.{module}").FAMILIES)
