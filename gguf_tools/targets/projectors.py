"""What is known of each build's libmtmd."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gguf_tools.errors import UnsupportedError
from gguf_tools.gguf_file import Value, stated
from gguf_tools.options import PathLike
from gguf_tools.targets.builds import Build
from gguf_tools.targets.releases import ALONE, NEWEST, PORTABLE_TARGET, RELEASES
from gguf_tools.targets.target import Target, resolve_target

KINDS = "vision", "audio"
# InternVL's class token stands before its patches, and some builds put it after them.
CLASS_TOKEN_FIRST, CLASS_TOKEN_LAST = "class-token-first", "class-token-last"
MOVED_CLASS_TOKEN = "gguf_tools.class_token_last"  # the key of a file that is made for those


class Library(NamedTuple):
    """By projector type."""

    right: Sequence[str] = ()
    unloaded: Sequence[str] = ()
    wrong: Mapping[str, str] = {}  # and how
    features: Sequence[str] = ()

    def fault(self, kind: str) -> str | None:
        return "it does not know that type" if kind in self.unloaded else self.wrong.get(kind)


@cache
def library_of(build: str) -> Library:
    """Empty, unless it was measured."""
    return Library(**tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).get(build, {}))


def projector_types(metadata: Mapping[str, Value]) -> dict[str, str]:
    """Of each kind of tower that a file has."""
    shared = stated(metadata, "clip.projector_type")
    kinds = (kind for kind in KINDS if stated(metadata, f"clip.has_{kind}_encoder") is True)
    return {kind: str(shared or stated(metadata, f"clip.{kind}.projector_type")) for kind in kinds}


def has_class_token_in_dispute(metadata: Mapping[str, Value]) -> bool:
    return "internvl" in projector_types(metadata).values()


def class_token_place(build: Build) -> str | None:
    features = {*build.features, *library_of(build.name).features}
    return next((place for place in (CLASS_TOKEN_FIRST, CLASS_TOKEN_LAST) if place in features), None)


def wants_class_token_last(target: Target) -> bool:
    places = set(map(class_token_place, target.builds))
    if len(places) > 1 or None in places:
        older = next(alone for alone, name in reversed(ALONE.items()) if CLASS_TOKEN_LAST in library_of(name).features)
        raise UnsupportedError(
            f"--target: no one file of InternVL's tower is known to be right for {target.name}, because builds put its "
            f"class token in different places. Give --target {NEWEST}, or for {ALONE[older]} give --target {older}; "
            "for another build, a profile from `probe`."
        )
    return places == {CLASS_TOKEN_LAST}


def projector_target(metadata: Mapping[str, Value], choice: PathLike | None) -> tuple[Target, list[str]]:
    """Without a choice, the default, or else the oldest later build that is right; and what to say of that."""
    target = resolve_target(choice)
    older = list(_faults(metadata, _covered(target)))
    if not older:
        return target, []
    able = oldest_right(metadata) or NEWEST
    if choice is not None and target.name != PORTABLE_TARGET:
        raise UnsupportedError(f"--target: {older[0]}. Give --target {able}.")
    return resolve_target(choice or able), [f"The projector needs {able} or later, as {older[0]}."]


def oldest_right(metadata: Mapping[str, Value]) -> str | None:
    """From which on every known build runs its types rightly."""
    types, oldest = projector_types(metadata).values(), None
    for name in reversed(RELEASES):
        if not set(types) <= set(library_of(name).right):
            break
        oldest = name
    return oldest


def _covered(target: Target) -> list[str]:
    """`portable` and a number below all known ones have no more than any known build has."""
    return [*RELEASES] if target.builds[0].name == PORTABLE_TARGET else [build.name for build in target.builds]


def _faults(metadata: Mapping[str, Value], builds: Sequence[str]) -> Iterator[str]:
    for build in reversed(builds):
        for kind in projector_types(metadata).values():
            if fault := library_of(build).fault(kind):
                yield f"llama.cpp {build} does not run {kind} rightly: {fault}"
