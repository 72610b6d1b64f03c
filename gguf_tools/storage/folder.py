"""A model's files by name, wherever they are."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.storage.blobs import Blob, LocalFile
from gguf_tools.storage.reader import Reader
from gguf_tools.storage.settings import Settings
from gguf_tools.storage.text import check_depth, decode_text, parse_object


@dataclass(frozen=True)
class Folder:
    """Only listed files can be read, so no name from a checkpoint leads anywhere else."""

    label: str  # what messages call it
    name: str  # what the model is called
    files: Mapping[str, Blob]
    repo: str | None = None  # its hub id and commit, where known
    revision: str | None = None
    chosen: str | None = None  # the weights file that the user pointed at, if any
    notes: Sequence[str] = ()  # what the user should hear of where it came from; reading files may add to them
    subfolder: str = ""  # of the source, where the files are in one

    @classmethod
    def of_file(cls, path: str | os.PathLike[str]) -> "Folder":
        """One file that the user named. It is listed under its path."""
        return cls(os.fspath(path), "", {os.fspath(path): LocalFile(Path(path))})

    def under(self, subfolder: str) -> "Folder":
        """A subfolder's own name, such as int4, would not say which model it is."""
        return replace(self, name="-".join([self.name, *filter(None, subfolder.split("/"))]), subfolder=subfolder)

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def read_bytes(self, name: str, limit: int = limits.CONFIG_BYTES) -> bytearray:
        blob = self.files[name]
        if blob.size > limit:
            raise SourceError(f"{blob.label}: is larger than the limit of {limit >> 20} MB. Download it again.")
        with Reader() as reader:
            return reader.read(blob, 0, blob.size)

    def read_text(self, name: str, limit: int = limits.CONFIG_BYTES) -> str:
        return decode_text(self.read_bytes(name, limit), self.files[name].label).replace("\r\n", "\n")

    def read_table(self, name: str) -> dict[str, Any]:
        """A JSON file that may be large: a vocabulary or an index."""
        label = self.files[name].label
        return parse_object(decode_text(self.read_bytes(name, limits.TEXT_BYTES), label), label)

    def read_settings(self, name: str) -> Settings:
        """A small JSON file; empty if it is absent."""
        if name not in self.files:
            return Settings({}, name)
        label = self.files[name].label
        content = parse_object(self.read_text(name), label)
        check_depth(content, label)
        return Settings(content, name)
