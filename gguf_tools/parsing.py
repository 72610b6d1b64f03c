"""Checks options as people give them, and makes the frozen objects of them."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from types import UnionType
from typing import Any, Union, get_args, get_origin

from gguf_tools.errors import OptionError
from gguf_tools.options import Choices, HubAccess, Options, Part, PathLike, Reading, Writing
from gguf_tools.output_types import ALIASES, OUTPUT_TYPES, OUTTYPES, SIMPLE_TYPES

WEIGHTED = re.compile(r"(.+):([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.ASCII)

KINDS: dict[type, str] = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    Mapping: "a mapping",
    Sequence: "a list",
}


def parse_outputs(options: Options) -> list[Choices]:
    """One for each type that `outtype` lists. They share one projector, which goes with the first."""
    _check_kinds(options)
    first, *others = (parse_options(options | {"outtype": outtype}) for outtype in _outtypes(options))
    alone = (replace(each.writing, mmproj=None, mmproj_type="auto") for each in others)
    return [first, *(first._replace(writing=writing) for writing in alone)]


def parse_options(options: Options) -> Choices:
    _check_kinds(options)
    outtype, *others = _outtypes(options)
    if others:
        raise OptionError("--outtype: lists several types, but this is about one file. Give one.")
    if options.get("split_max_tensors", 0) < 0:
        raise OptionError("--split-max-tensors: is negative. Give a count, or 0 for no limit.")
    try:
        json.dumps(assignments := dict(options.get("set", {})))
    except (TypeError, ValueError) as error:
        raise OptionError(f"--set: has a value that config.json could not hold ({error}). Correct it.") from None
    values: dict[str, Any] = {
        **options,
        "set": assignments,
        "outtype": outtype,
        **_budget(options, outtype),
        "drop": tuple(checked_pattern("--drop", pattern) for pattern in options.get("drop", ())),
        "tensor_types": tuple(starmap(_tensor_type, options.get("tensor_types", {}).items())),
        "split_max_size": parse_size("--split-max-size", options.get("split_max_size", 0)),
        "adapters": _weighted(options.get("adapters", ())),
        **_projector_options(options),
    }
    values["hub"] = HubAccess(**{key: values.pop(key) for key in HubAccess.__annotations__ if key in values})
    reading = {key: values.pop(key) for key in Reading.__annotations__ if key in values}
    return Choices(Reading(**reading), Writing(**values), frozenset(options))


def _outtypes(options: Options) -> list[str]:
    given = options.get("outtype", "auto")
    names = [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]
    for name in names or [""]:
        if name.lower() not in OUTTYPES:
            raise OptionError(f"--outtype: {name or 'an empty name'} is unknown. Give one of {', '.join(OUTTYPES)}.")
    return list(dict.fromkeys(ALIASES.get(name.lower(), name.lower()) for name in names))


def _budget(options: Options, outtype: str) -> dict[str, float]:
    size, bits = parse_size("--size", options.get("size", 0)), options.get("bits", 0)
    if not 0 <= bits <= 32:
        raise OptionError(f"--bits: {bits} is no number of bits for a weight. Give one such as 4.3.")
    given = [flag for flag, value in (("--size", size), ("--bits", bits), ("--outtype", outtype != "auto")) if value]
    if len(given) > 1:
        raise OptionError(f"{given[0]}: chooses the types, and so does {given[1]}. Give one of them.")
    return {"size": size, "bits": bits}


def _weighted(adapters: Sequence[PathLike] | Mapping[PathLike, float]) -> tuple[tuple[PathLike, float], ...]:
    """In a list, a text may end in :WEIGHT."""
    pairs = list(adapters.items()) if isinstance(adapters, Mapping) else list(map(split_weight, adapters))
    for path, weight in pairs:
        if not isinstance(path, str | os.PathLike) or type(weight) not in (int, float) or not math.isfinite(weight):
            raise OptionError(f"adapters: cannot have {path!r} with {weight!r}. Give a path or a hub id, and a number.")
    return tuple(pairs)


def split_weight(adapter: PathLike) -> tuple[PathLike, float]:
    found = WEIGHTED.fullmatch(adapter) if isinstance(adapter, str) and not os.path.lexists(adapter) else None
    return (found[1], float(found[2])) if found else (adapter, 1.0)


def _projector_options(options: Options) -> dict[str, Any]:
    kind, is_alone = options.get("mmproj_type", "auto"), options.get("only_mmproj", False)
    is_beside = options.get("mmproj") is not None
    if kind.lower() not in SIMPLE_TYPES:
        raise OptionError(f"--mmproj-type: {kind} is unknown. Give one of {', '.join(SIMPLE_TYPES)}.")
    if is_alone and is_beside:
        raise OptionError(
            "--only-mmproj: writes the projector to OUT, but --mmproj names a place too. Give one of them."
        )
    if (is_alone or is_beside) and options.get("vocab_only"):
        raise OptionError("--vocab-only: writes no tensors, and so no projector. Leave out one of the two flags.")
    return {"mmproj_type": kind.lower(), "with_towers": is_alone or is_beside}


def _check_kinds(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise OptionError(f"{unknown[0]}: is not an option. There are {', '.join(sorted(Options.__optional_keys__))}.")
    for key, value in options.items():
        kinds = _classes(Options.__annotations__[key])
        if not isinstance(value, kinds) or (isinstance(value, str) and str not in kinds):
            names = " or ".join(dict.fromkeys(KINDS[kind] for kind in kinds if kind in KINDS))
            shown = f"a {type(value).__name__}" if key == "token" else repr(value)
            raise OptionError(f"{key}: cannot be {shown}. Give {names}.")


def _tensor_type(pattern: str, name: str) -> tuple[str, str]:
    if str(name).upper() not in OUTPUT_TYPES:
        raise OptionError(
            f"--tensor-type: {name} is no type that can be written. Give one of {', '.join(OUTPUT_TYPES)}."
        )
    return checked_pattern("--tensor-type", pattern), name.upper()


def parse_part(part: str | tuple[int, int] | None) -> Part | None:
    if part is None:
        return None
    text = "/".join(map(str, part)) if isinstance(part, tuple | list) else str(part)
    found = re.fullmatch(r" *(\d{1,9}) */ *(\d{1,9}) *", text, re.ASCII)
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise OptionError(f"--part: {text} is no part. Give one such as 3/8; the first is 1/8.")
    return Part(int(found[1]), int(found[2]))


def checked_pattern(flag: str, pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except (re.error, TypeError) as error:
        raise OptionError(f"{flag}: {pattern} is not a regular expression ({error}). Correct it.") from None


def parse_size(flag: str, size: int | str) -> int:
    """In bytes. K, M, G and T are powers of 1000, as in llama.cpp."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?) ?([KMGT]?)B?", str(size).upper(), re.ASCII)
    if found is None:
        raise OptionError(f"{flag}: {size} is not a size. Give one such as 500M or 48G.")
    return round(float(found[1]) * 1000.0 ** " KMGT".index(found[2] or " "))


def _classes(annotation: Any) -> tuple[type, ...]:
    """A manifest's values have not been through a type checker."""
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    return tuple(get_origin(choice) or choice for choice in choices)
