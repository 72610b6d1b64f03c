"""Finds a GGUF file and its other parts, on this machine or on the hub."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gguf_tools.errors import OptionError, SourceError
from gguf_tools.gguf_file import FileHeader, Header, is_gguf
from gguf_tools.gguf_file.parts import joined, read_local_parts, read_parts
from gguf_tools.gguf_file.side_tensors import with_sides_in_memory
from gguf_tools.options import HubAccess, PathLike
from gguf_tools.sources.hub.names import hub_name
from gguf_tools.storage import Blob, Folder
from gguf_tools.storage.reader import is_remote


@dataclass(frozen=True)
class GgufFile:
    name: str  # of the part that was asked for
    folder: Folder  # says where it is, and lists nothing
    parts: Sequence[FileHeader]

    @cached_property
    def header(self) -> Header:
        whole = joined(self.folder.label, self.parts)
        return with_sides_in_memory(whole) if any(map(is_remote, self.blobs)) else whole

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return tuple(part.blob for part in self.parts)


def names_gguf(source: object, hub: HubAccess) -> bool:
    """It asks the hub nothing."""
    if name := hub_name(source, hub):
        return name.is_gguf
    return isinstance(source, str | os.PathLike) and is_gguf(Path(source))


def open_gguf(source: PathLike, stream: bool, hub: HubAccess, any_type: bool = False) -> GgufFile:
    """Reads its headers. From the hub, nothing else is fetched yet."""
    if not (name := hub_name(source, hub)):
        path = Path(source)
        if hub.revision or hub.subfolder:
            flag = "--revision" if hub.revision else "--subfolder"
            raise OptionError(f"{flag}: has no meaning for {path}, a file on this machine. Leave it out.")
        return GgufFile(path.name, Folder(str(path), "", {}), read_local_parts(path, any_type))
    if not name.is_gguf:
        raise SourceError(f"{name}: is no GGUF file. Give one such as {name.repo}/model.gguf.", code="not_found")
    from gguf_tools.sources.hub.repository import hub_folder

    folder, file = hub_folder(name, hub, keep=not stream), posixpath.basename(name.path)

    def find(part: str) -> Blob:
        if part not in folder:
            raise SourceError(
                f"{name}: lacks its part {part}. Give a file whose parts are all there.", code="not_found"
            )
        return folder.files[part]

    place = Folder(str(name), "", {}, folder.repo, folder.revision, notes=folder.notes, subfolder=folder.subfolder)
    return GgufFile(file, place, read_parts(file, find, any_type))
