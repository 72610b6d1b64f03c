"""A key's value and type as a person writes and reads them: 7 as u32, ["a"] as str[]."""

import json
import math
import struct
from typing import Any

import numpy as np
from gguf import GGUFValueType as ValueType

from gguf_tools.gguf_file import Packed, pack, unpack
from gguf_tools.gguf_file.header import NUMBER_TYPES

TEXT, BOOL, LIST = "str", "bool", "[]"
DTYPES = {BOOL if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}": dtype for dtype in NUMBER_TYPES}
NAMES = {NUMBER_TYPES[dtype]: name for name, dtype in DTYPES.items()} | {ValueType.STRING: TEXT}
TYPES = (*NAMES.values(), *(name + LIST for name in NAMES.values()))


def type_of(value: Packed) -> str:
    kind, item_kind = struct.unpack("<II", value[:8].ljust(8))
    return NAMES[item_kind] + LIST if kind == ValueType.ARRAY else NAMES[kind]


def length_of(value: Packed) -> int | None:
    """Of a list."""
    return int.from_bytes(value[8:16], "little") if type_of(value).endswith(LIST) else None


def as_json(value: Packed, most: int | None = None) -> Any:
    """With at most so many of a list's items."""
    kind, length = type_of(value).removesuffix(LIST), length_of(value)
    if length is None:
        return _item_as_json(unpack(value), kind)
    shown = unpack(Packed(value[:8] + min(length, most or length).to_bytes(8, "little") + value[16:]))
    return [_item_as_json(item, kind) for item in shown]


def _item_as_json(item: Any, kind: str) -> Any:
    if kind == TEXT:
        return item
    number = DTYPES[kind].type(item)
    if DTYPES[kind].kind != "f":
        return number.item()
    # With the fewest digits that give it back. JSON has no NaN.
    return float(str(number)) if math.isfinite(number) else str(number)


def guess_type(text: str) -> str:
    value = _read(text)
    if not isinstance(value, list):
        return _guess_item_type([value], "u32")
    return _guess_item_type(value, "i32") + LIST


def _guess_item_type(items: list[Any], whole: str) -> str:
    kinds = set(map(type, items))
    if kinds == {int}:
        fitting = (kind for kind in (whole, "i32", "i64") if all(_fits(item, kind) for item in items))
        return next(fitting, "u64")
    return BOOL if kinds == {bool} else "f32" if kinds in ({float}, {int, float}) else TEXT


def parse(text: str, kind: str) -> Packed | None:
    """None if it does not fit. A text is taken as it is, and all else is JSON."""
    if kind == TEXT:
        return pack(text)
    value, item_kind = _read(text), kind.removesuffix(LIST)
    if kind == item_kind:
        return pack(DTYPES[kind].type(value)) if _fits(value, kind) else None
    if not isinstance(value, list) or not all(_fits(item, item_kind) for item in value):
        return None
    return pack(value if item_kind == TEXT else np.array(value, DTYPES[item_kind]))


def what_fits(kind: str) -> str:
    if kind.endswith(LIST):
        return f"a JSON list in which each item is {what_fits(kind.removesuffix(LIST))}"
    if kind in (TEXT, BOOL):
        return "text" if kind == TEXT else "true or false"
    if DTYPES[kind].kind == "f":
        return "a finite number within its range"
    return f"a whole number from {np.iinfo(DTYPES[kind]).min} to {np.iinfo(DTYPES[kind]).max}"


def _read(text: str) -> Any:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _fits(item: Any, kind: str) -> bool:
    if kind in (TEXT, BOOL):
        return type(item) is (str if kind == TEXT else bool)
    if (dtype := DTYPES[kind]).kind != "f":
        return type(item) is int and np.iinfo(dtype).min <= item <= np.iinfo(dtype).max
    least, most = float(np.finfo(dtype).smallest_subnormal), float(np.finfo(dtype).max)
    return type(item) in (int, float) and (item == 0 or least <= abs(item) <= most)
