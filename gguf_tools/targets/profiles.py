"""A build as a JSON file, which `probe` writes and `--target` reads."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gguf_tools.errors import OptionError, SourceError
from gguf_tools.storage import Folder, Settings
from gguf_tools.targets.builds import NEWER_TYPES, Build, Effect, PairEffect

Word = TypeVar("Word", Effect, PairEffect)

FORMAT = 1
KIND = "gguf-tools profile"
PROFILE_START = rb'.*"kind": *"gguf-tools profile"'


def profile_text(build: Build) -> str:
    content = {
        "format": FORMAT,
        "kind": KIND,
        "features": sorted(build.features),
        "refused_types": sorted(build.refused_types | (NEWER_TYPES - build.features)),
        "scales": build.effects,
        **({} if build.tokenizers is None else {"tokenizers": sorted(build.tokenizers)}),
        **({"adapters": build.pairs} if build.pairs else {}),
        **({"device": build.device} if build.device else {}),  # for the reader: no part of the digest
    }
    return json.dumps(content, indent=1, sort_keys=True)


def read_profile(path: Path) -> Build:
    """Its name goes into files and reports, so it is a digest of the content, and no path."""
    try:
        profile = Folder.of_file(path).read_settings(str(path))
        if profile.values.get("kind") != KIND:
            raise SourceError(f"{path}: is no profile.")
        if profile.integer("format") != FORMAT:
            raise SourceError(f"{path}: is a profile from a newer gguf-tools.")
        features, refused = (frozenset(profile.list_of(key, str)) for key in ("features", "refused_types"))
        tokenizers = frozenset(profile.list_of("tokenizers", str)) if "tokenizers" in profile else None
        effects, pairs = _table(profile.section("scales"), Effect), _table(profile.section("adapters"), PairEffect)
    except SourceError as error:
        cause = str(error).partition(". ")[0].removesuffix(".")
        raise OptionError(f"--target: {cause}. Write one with `gguf-convert probe RUNTIME --output FILE`.") from None
    build = Build("", features, effects, refused, tokenizers=tokenizers, pairs=pairs)
    digest = hashlib.sha256(profile_text(build).encode()).hexdigest()
    return replace(build, name=f"profile-{digest[:8]}")


def _table(table: Settings, kind: type[Word]) -> dict[str, dict[str, Word]]:
    for slots in map(table.section, table):
        for slot in slots:
            if slots.text(slot) not in list(kind):
                raise slots.invalid(slot, f"one of {', '.join(kind)}")
    return {name: {slot: kind(table.section(name).text(slot)) for slot in table.section(name)} for name in table}
