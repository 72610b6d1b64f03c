"""A model's GGUF file, which may be split into parts."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.gguf_file.header import MAGIC
from gguf_tools.gguf_file.reading import FileHeader, Header, read_header
from gguf_tools.storage import Blob, LocalFile

PART = re.compile(r"(.*)-\d{5}-of-\d{5}\.gguf")


def is_gguf(path: Path) -> bool:
    """By its name or its first bytes."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return path.suffix == ".gguf" or file.read(len(MAGIC)) == MAGIC
    except (OSError, ValueError):
        return False


def read_file(path: Path) -> Header:
    """The whole model, given any of its parts, as if it had never been split."""
    return joined(str(path), read_local_parts(path))


def read_local_parts(path: Path, any_type: bool = False) -> list[FileHeader]:
    return read_parts(path.name, lambda name: LocalFile(path.parent / name), any_type)


def read_parts(name: str, find: Callable[[str], Blob], any_type: bool = False) -> list[FileHeader]:
    """All in order, given the name of any. `find` gives the file of a name."""
    header = read_header(find(name), any_type)
    count = header.get("split.count", 1)
    if type(count) is not int or not 0 <= count <= limits.SHARDS:
        raise SourceError(f"{header.label}: has a split.count that cannot be. Download it again.")
    parts = [header]
    if count > 1:
        if not (named := PART.fullmatch(name)):
            raise SourceError(
                f"{header.label}: is one of {count} parts. Name them as NAME-00001-of-{count:05}.gguf and so on."
            )
        names = (f"{named[1]}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1))
        parts = [header if each == name else read_header(find(each), any_type) for each in names]
    if len({part.metadata.get("split.fingerprint") for part in parts}) > 1:
        raise SourceError(
            f"{header.label}: its parts come from different revisions or options. "
            "Convert them all again with one command line.",
            code="parts_differ",
        )

    tensors = {name for part in parts for name in part.tensors}
    stated = parts[0].get("split.tensors.count", len(tensors))
    if type(stated) is not int or not len(tensors) == stated == sum(len(part.tensors) for part in parts):
        raise SourceError(f"{header.label}: its parts do not hold the tensors of one model. Download them all again.")
    return parts


def joined(label: str, parts: Sequence[Header]) -> Header:
    metadata = {key: value for key, value in parts[0].metadata.items() if not key.startswith("split.")}
    return Header(label, metadata, {name: tensor for part in parts for name, tensor in part.tensors.items()})
