"""The rows of builds.toml. The command's help needs them, so nothing slow is imported here."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Release(NamedTuple):
    name: str
    features: Sequence[str]  # the newer types that it loads, and its other abilities
    number: int | None = None
    commit: str | None = None
    package: str | None = None  # in which people get it
    is_default: bool = False
    wide_sums: Sequence[str] = ()
    scales_adapters: bool = True
    tokenizers: Sequence[str] = ()  # the newer ones that it loads

    def called(self, name: str) -> str:
        return f"{name} ({self.package})" if self.package else name


_ROWS = tomllib.loads(Path(__file__).with_name("builds.toml").read_text("utf-8"))["build"]
RELEASES = {row["name"]: Release(**row) for row in _ROWS}
OLDEST, *_, NEWEST = RELEASES
DEFAULT_TARGET = next(name for name, release in RELEASES.items() if release.is_default)
BUILD_NUMBER = re.compile(r"b([0-9]{1,9})")
PORTABLE_TARGET = "portable"
ALONE = {f"{name}-only": name for name, release in RELEASES.items() if release.number}  # without the later builds


def is_built_in(target: str) -> bool:
    return target in (*RELEASES, *ALONE, PORTABLE_TARGET) or bool(BUILD_NUMBER.fullmatch(target))


def builds_from(oldest: str) -> str:
    if release := RELEASES.get(oldest):
        untested = "; older builds were not tested" if oldest == OLDEST else ""
        return f"llama.cpp {release.called(release.commit or oldest)} and later{untested}"
    if oldest in ALONE:
        return f"llama.cpp {ALONE[oldest]}, and not on {NEWEST}"
    return f"llama.cpp {oldest} and later" if BUILD_NUMBER.fullmatch(oldest) else oldest
