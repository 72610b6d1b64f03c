"""A GGUF model on disk, which may be split into several files."""

import re
from pathlib import Path

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.gguf_file.header import MAGIC
from gguf_tools.gguf_file.reading import Header, read_header
from gguf_tools.storage import LocalFile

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
    header = read_header(LocalFile(path))
    count = header.get("split.count", 1)
    if type(count) is not int or not 0 <= count <= limits.SHARDS:
        raise SourceError(f"{path}: has a split.count that cannot be. Download it again.")
    parts = [header]
    if count > 1:
        named = PART.fullmatch(path.name)
        if named is None:
            raise SourceError(f"{path}: is one of {count} parts. Name them as NAME-00001-of-{count:05}.gguf and so on.")
        paths = (path.with_name(f"{named[1]}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1))
        parts = [header if part == path else read_header(LocalFile(part)) for part in paths]

    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    stated = parts[0].get("split.tensors.count", len(tensors))
    if type(stated) is not int or not len(tensors) == stated == sum(len(part.tensors) for part in parts):
        raise SourceError(f"{path}: its parts do not hold the tensors of one model. Download them all again.")
    metadata = {key: value for key, value in parts[0].metadata.items() if not key.startswith("split.")}
    return Header(str(path), metadata, tensors)
