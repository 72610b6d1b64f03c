"""From the path that a user gives to the model's folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gguf_tools.errors import SourceError, some_of
from gguf_tools.sources.module_folders import module_files
from gguf_tools.storage import Blob, Folder, LocalFile
from gguf_tools.storage.text import as_utf8

TEMPLATES = "additional_chat_templates"
ADAPTER = "adapter_config.json"
CACHED_REPO = re.compile(r"models--(?:(.+?)--)?(.+)")


def local_folder(path: Path) -> Folder:
    """`path` may also be a file in the folder, or a repository in the hub's cache."""
    try:
        if not path.exists():
            raise SourceError(f"{path}: does not exist. Give the folder that holds config.json and the weights.")
        folder = _snapshot(path) if path.is_dir() else path.parent
        files = _list(folder) | {f"{TEMPLATES}/{name}": file for name, file in _list(folder / TEMPLATES).items()}
        files |= {name: LocalFile(file) for name, file in module_files(folder).items()}
        notes = adapter_notes(as_utf8(found.parent.name) for found in sorted(folder.glob(f"*/{ADAPTER}")))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SourceError(f"{path}: cannot be read ({cause}). Check the path and its permissions.") from error

    place = Path(os.path.abspath(folder))
    chosen = as_utf8(path.name) if ".safetensors" in path.suffixes and path.is_file() else None
    if place.parent.name == "snapshots" and (cached := CACHED_REPO.fullmatch(as_utf8(place.parent.parent.name))):
        repo = "/".join(filter(None, cached.groups()))
        return Folder(str(folder), cached[2], files, repo, as_utf8(place.name), chosen, notes)
    return Folder(str(folder), as_utf8(place.name), files, chosen=chosen, notes=notes)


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
