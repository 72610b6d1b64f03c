"""Typed access to a JSON object that a stranger wrote."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeVar

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError

T = TypeVar("T")

SMALLEST_FLOAT32, LARGEST_FLOAT32 = 1.2e-38, 3.4e38
KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "an object",
}


class Settings:
    """A getter without a default requires its key. A null counts as absent."""

    def __init__(
        self, values: Mapping[str, Any], file: str, path: str = "", names: Mapping[str, str] | None = None
    ) -> None:
        self.values, self.file, self.path = values, file, path
        self.names = names or {}  # what the file calls a key, where that differs

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.values if key in self)

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def with_defaults(self, **defaults: object) -> "Settings":
        """Fills the keys that are left out, as a model's config class does. An explicit null stays."""
        return Settings({**defaults, **self.values}, self.file, self.path, self.names)

    def with_values(self, **values: object) -> "Settings":
        return Settings({**self.values, **values}, self.file, self.path, self.names)

    def respelled(self, **spellings: str | Sequence[str]) -> "Settings":
        """Each key takes the value of the first of its spellings that is there. One may be `section.key`."""
        values, names = dict(self.values), dict(self.names)
        for key, given in spellings.items():
            choices = [given] if isinstance(given, str) else given
            found = {name: self._section_of(name).values.get(name.rpartition(".")[2]) for name in (*choices, key)}
            names[key] = next((name for name in found if found[name] is not None), choices[0])
            if found[names[key]] is not None or names[key] in self.values:
                values[key] = found[names[key]]
        return Settings(values, self.file, self.path, names)

    def completed(self, spellings: Mapping[str, str | Sequence[str]], defaults: Mapping[str, Any]) -> "Settings":
        """Respelled, and with defaults. One that is a function of the others fills a null too."""
        settings = self.respelled(**spellings)
        settings = settings.with_defaults(**{key: value for key, value in defaults.items() if not callable(value)})
        for key, work_out in defaults.items():
            if callable(work_out) and key not in settings:
                settings = settings.with_values(**{key: work_out(settings)})
        return settings

    def spelling(self, *keys: str) -> str:
        """The first of a key's spellings that is present."""
        return next((key for key in keys if key in self), keys[0])

    def integer(self, key: str, default: int | None = None, *, least: int = 1, most: int = limits.WIDTH) -> int:
        value = self.values.get(key)
        value = int(value) if isinstance(value, float) and value.is_integer() else self._get(key, int, default)
        if not least <= value <= most:
            raise self.invalid(key, f"from {least:,} to {most:,}")
        return value

    def number(self, key: str, default: float | None = None, *, positive: bool = True) -> float:
        value = self.values[key] if type(self.values.get(key)) is int else self._get(key, float, default)
        if not abs(value) < LARGEST_FLOAT32 or (positive and value < SMALLEST_FLOAT32):
            raise self.invalid(key, "a finite number above zero" if positive else "a finite number")
        return float(value)

    def flag(self, key: str, default: bool | None = None) -> bool:
        return self._get(key, bool, default)

    def text(self, key: str, default: str | None = None) -> str:
        return self._get(key, str, default)

    def list_of(self, key: str, kind: type[T]) -> list[T]:
        """Empty if absent. Whole numbers pass for floats."""
        items = self._get(key, list, [])
        allowed = (int, float) if kind is float else (kind,)
        if not all(type(item) in allowed for item in items):
            raise self.invalid(key, f"a list in which each item is {KINDS[kind]}")
        return items

    def section(self, key: str) -> "Settings":
        """Empty if absent."""
        return Settings(self._get(key, dict, {}), self.file, f"{self.path}{key}.")

    def sections(self, key: str) -> list["Settings"]:
        items = self.list_of(key, dict)
        return [Settings(item, self.file, f"{self.path}{key}.{index}.") for index, item in enumerate(items)]

    def objects(self) -> list["Settings"]:
        """Those of its values that are objects."""
        return [self.section(key) for key in self if isinstance(self.values[key], dict)]

    def expect(self, key: str, *allowed: object) -> None:
        """Refuses any other value of a key whose meaning is fixed in llama.cpp."""
        if key in self and self.values[key] not in allowed:
            only = " or ".join(map(json.dumps, allowed)) or "null"
            raise self.unsupported(key, f"llama.cpp runs this model only with {only}")

    def unsupported(self, key: str, why: str, way_out: str = "") -> UnsupportedError:
        way_out = way_out or f"If the value is a mistake, {self._correction(key)}."
        return UnsupportedError(f"{self._statement(key)}, but {why}. {way_out}")

    def invalid(self, key: str, expected: str) -> SourceError:
        return SourceError(f"{self._statement(key)}, but must be {expected}. To go on, {self._correction(key)}.")

    def _section_of(self, dotted: str) -> "Settings":
        return reduce(Settings.section, dotted.split(".")[:-1], self)

    def _get(self, key: str, kind: type[T], default: T | None) -> T:
        value = self.values.get(key)
        if value is None and default is not None:
            return default
        if type(value) is not kind:
            raise self.invalid(key, KINDS[kind])
        return value

    def _statement(self, key: str) -> str:
        value = self.values.get(key)
        shown = KINDS[type(value)] if _is_large(value) else json.dumps(value, ensure_ascii=False)[:200]
        return f"{self.file}: {self.path}{self.names.get(key, key)} is {shown if key in self else 'missing'}"

    def _correction(self, key: str) -> str:
        return (
            f"pass --set {self.path}{self.names.get(key, key)}=VALUE"
            if self.file in ("config.json", "params.json")
            else "correct the file"
        )


def _is_large(value: object) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return len(items) > 16 or any(isinstance(item, dict | list) for item in items)
