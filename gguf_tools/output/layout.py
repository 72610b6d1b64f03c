"""Where every tensor goes: into which file of a split, and at which offset."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gguf_tools.errors import OptionError
from gguf_tools.gguf_file import ALIGNMENT, Metadata, pack_header, padded
from gguf_tools.limits import SHARDS
from gguf_tools.options import Writing
from gguf_tools.planning import PlannedTensor

FINGERPRINT = "split.fingerprint"  # the same in all files that belong together
NOT_YET_KNOWN = "0" * 32


class Layout:
    def __init__(self, metadata: Metadata, tensors: Sequence[PlannedTensor]) -> None:
        self.metadata, self.tensors = metadata, tensors
        self.header = pack_header(metadata, [tensor.entry for tensor in tensors])
        self.size = len(self.header) + sum(padded(tensor.entry.nbytes) for tensor in tensors)

    def offsets(self) -> Iterator[tuple[PlannedTensor, int]]:
        offset = len(self.header)
        for tensor in self.tensors:
            yield tensor, offset
            offset += padded(tensor.entry.nbytes)

    def marked(self, fingerprint: str) -> "Layout":
        """Of the same size."""
        return Layout(self.metadata | {FINGERPRINT: fingerprint[: len(NOT_YET_KNOWN)]}, self.tensors)


def lay_out(metadata: Metadata, tensors: Sequence[PlannedTensor], writing: Writing) -> tuple[Layout, ...]:
    """A tensor is never cut, so one that is larger than the limit has a file to itself."""
    is_limited = writing.split_max_size or writing.split_max_tensors or not writing.tensor_first_split
    groups = _deal(metadata, tensors, writing) if is_limited else [list(tensors)]
    if len(groups) == 1:
        return (Layout(metadata, tensors),)
    if len(groups) > SHARDS:
        raise OptionError(f"The split: would have over {SHARDS:,} files. Raise its limits.")
    return tuple(
        Layout((metadata if number == 0 else {}) | _split_keys(number, len(groups), len(tensors)), group)
        for number, group in enumerate(groups)
    )


def split_paths(path: Path, count: int) -> tuple[Path, ...]:
    if count == 1:
        return (path,)
    stem = path.name.removesuffix(".gguf")
    return tuple(path.parent / f"{stem}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1))


def _deal(metadata: Metadata, tensors: Sequence[PlannedTensor], writing: Writing) -> list[list[PlannedTensor]]:
    own_keys = _split_keys(0, 0, 0)
    bare, size = (len(pack_header(keys, [])) + ALIGNMENT for keys in (own_keys, metadata | own_keys))
    groups: list[list[PlannedTensor]] = [[]]
    for tensor in tensors:
        needed = _entry_bytes(tensor) + padded(tensor.entry.nbytes)
        full = 0 < writing.split_max_tensors <= len(groups[-1]) or 0 < writing.split_max_size < size + needed
        if full or (len(groups) == 1 and not writing.tensor_first_split):
            groups.append([])
            size = bare
        groups[-1].append(tensor)
        size += needed
    return groups


def _entry_bytes(tensor: PlannedTensor) -> int:
    """In the header: the name and its length, the rank and the sides, the type and the offset."""
    return 8 + len(tensor.name.encode()) + 4 + 8 * len(tensor.entry.shape) + 4 + 8


def _split_keys(number: int, count: int, tensors: int) -> Metadata:
    return {
        "split.no": np.uint16(number),
        "split.count": np.uint16(count),
        "split.tensors.count": np.int32(tensors),
        FINGERPRINT: NOT_YET_KNOWN,
    }
