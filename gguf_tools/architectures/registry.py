"""Finds the family of a config."""

import difflib
import pkgutil
import re
from importlib import import_module

from gguf_tools.architectures import families
from gguf_tools.architectures.family import Family
from gguf_tools.errors import OptionError, UnsupportedError
from gguf_tools.storage import Settings

# Training wrappers whose names transformers has saved in place of the model's.
WRAPPERS = ("OptimizedModule", "DistributedDataParallel", "FullyShardedDataParallel", "PeftModelForCausalLM")
OTHER_HEAD = re.compile(r"For(?!CausalLM|ConditionalGeneration)[A-Z]")


def all_families() -> list[Family]:
    modules = (
        import_module(f"{families.__name__}.{module.name}") for module in pkgutil.iter_modules(families.__path__)
    )
    return [family for module in modules for family in module.FAMILIES]


def find_family(config: Settings, chosen: str | None = None) -> Family:
    """`chosen` is the user's word for it: a class, a model type or a family's name."""
    known = all_families()
    by_class = {name: family for family in known for name in family.classes}
    by_type = {name: family for family in known for name in family.model_types}
    if chosen is not None:
        names = {family.name: family for family in known} | by_type | by_class
        if family := {name.lower(): family for name, family in names.items()}.get(chosen.lower()):
            return family
        raise OptionError(f"--architecture: {chosen} is unknown. The nearest known one is {_nearest(chosen, names)}.")

    classes = [name.removeprefix("FSDP") for name in config.list_of("architectures", str) if name not in WRAPPERS]
    model_type = config.text("model_type", "")
    if family := next((by_class[name] for name in classes if name in by_class), None):
        return family
    # A bare backbone, such as LlamaModel, is complete if its head is tied; the accounting will tell.
    if model_type in by_type and all(f"{name.removesuffix('Model')}ForCausalLM" in by_class for name in classes):
        return by_type[model_type]
    if not classes and not model_type:
        raise UnsupportedError("config.json: names no architectures and no model_type. Pass --architecture NAME.")
    name = classes[0] if classes else model_type
    refusal = (
        f"config.json: the architecture {name} is not supported; `gguf-convert architectures` lists those that are."
    )
    # Without code of its own, transformers would load it as that model type. A name's likeness proves nothing.
    if model_type in by_type and "auto_map" not in config and not OTHER_HEAD.search(name):
        raise UnsupportedError(
            f"{refusal} Its model_type is {model_type}: if only the class was renamed, pass --architecture "
            f"{by_type[model_type].classes[0]}."
        )
    raise UnsupportedError(f"{refusal} Try llama.cpp's own converter.")


def _nearest(name: str, names: dict[str, Family]) -> str:
    return difflib.get_close_matches(name[:100], names, 1, 0)[0]
