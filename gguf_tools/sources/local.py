"""From the path that a user gives to the model's folder."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gguf_tools.errors import SourceError, some_of
from gguf_tools.sources.module_folders import module_files
from gguf_tools.storage import Blob, Folder, LocalFile
from gguf_tools.storage.text import as_utf8

TEMPLATES = "additional_chat_templates"
ADAPTER = "adapter_config.json"
CACHED_REPO = re.compile(r"models--(?:(.+?)--)?(.+)")


def local_folder(path: Path, inner: str = "") -> Folder:
    """`path` may also be a file in the folder, or a repository in the hub's cache. `inner` leads on from there."""
    try:
        top = _snapshot(path) if path.is_dir() else path.parent
        path = (top if path.is_dir() else path) / inner
        if not path.exists():
            raise SourceError(
                f"{path}: does not exist. Give the folder that holds config.json and the weights.", code="not_found"
            )
        folder = path if path.is_dir() else path.parent
        files = _list(folder) | {f"{TEMPLATES}/{name}": file for name, file in _list(folder / TEMPLATES).items()}
        files |= {name: LocalFile(file) for name, file in module_files(folder).items()}
        notes = adapter_notes(as_utf8(found.parent.name) for found in sorted(folder.glob(f"*/{ADAPTER}")))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(
            f"{path}: cannot be read ({cause}). Check the path and its permissions.", code="unreadable"
        ) from error

    place, chosen = Path(os.path.abspath(top)), weights_file(as_utf8(path.name)) if path.is_file() else None
    found = Folder(str(folder), as_utf8(place.name), files, chosen=chosen, notes=notes)
    if place.parent.name == "snapshots" and (cached := CACHED_REPO.fullmatch(as_utf8(place.parent.parent.name))):
        found = replace(found, name=cached[2], repo="/".join(filter(None, cached.groups())), revision=found.name)
    return found.under("/".join(map(as_utf8, folder.relative_to(top).parts)))


def weights_file(name: str) -> str | None:
    """Any other file that the user points at only stands for its folder."""
    return name if ".safetensors" in Path(name).suffixes else None


def adapter_notes(subfolders: Iterable[str]) -> tuple[str, ...]:
    """Some trainers export the untouched base model, with all that was learned in a subfolder."""
    if not (names := list(subfolders)):
        return ()
    return (
        f"The adapter in {some_of(names)} was not applied. If it holds the training, give its folder as --adapter.",
    )


def _snapshot(path: Path) -> Path:
    if (path / "config.json").exists() or not (path / "snapshots").is_dir():
        return path
    snapshots = {entry.name: entry for entry in (path / "snapshots").iterdir() if entry.is_dir()}
    if (main := path / "refs" / "main").is_file():
        with main.open("rb") as file:
            revision = file.read(256).decode(errors="replace").strip()
        if revision in snapshots:
            return snapshots[revision]
    if len(snapshots) != 1:
        held = some_of(sorted(snapshots)) or "none"
        raise SourceError(f"{path}: has no main revision. Give the folder of one of its snapshots ({held}).")
    return snapshots.popitem()[1]


def _list(folder: Path) -> dict[str, Blob]:
    if not folder.is_dir():
        return {}
    with os.scandir(folder) as entries:
        # A link to nowhere is listed, so that a file which should be there is an error and not an absence.
        return {
            as_utf8(entry.name): LocalFile(Path(entry.path))
            for entry in entries
            if not entry.name.startswith(".") and (entry.is_file() or not os.path.exists(entry.path))
        }
