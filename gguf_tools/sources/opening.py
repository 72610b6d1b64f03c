"""From what a user calls a source to its folder: on disk, on the hub, or in memory."""

import os
from pathlib import Path

from gguf_tools.errors import SourceError
from gguf_tools.options import HUB_ID, InMemory, PathLike, is_hub_id, is_url
from gguf_tools.sources.local import local_folder
from gguf_tools.sources.memory import memory_folder
from gguf_tools.storage import Folder


def open_folder(source: PathLike | InMemory, stream: bool = False) -> Folder:
    if isinstance(source, InMemory):
        return memory_folder(source)
    if isinstance(source, str) and (is_url(source) or is_hub_id(source)):  # a Path never is either
        from gguf_tools.sources.hub.repository import hub_folder

        return hub_folder(without_url(source), keep=not stream)
    if isinstance(source, str) and HUB_ID.fullmatch(source) and not os.path.lexists(source):
        raise SourceError(f"{source}: does not exist. Check the path; if it is a model on the hub, give {source}@main.")
    return local_folder(Path(source))


def without_url(source: PathLike) -> str:
    """A hub page's address becomes its id, so that both give the same file."""
    if isinstance(source, str) and is_url(source):
        from gguf_tools.sources.hub.pages import id_of_page

        return id_of_page(source)
    return os.fspath(source)
