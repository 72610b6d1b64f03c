"""Writes a model's files: all of them, or none."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from gguf_tools.errors import OutputError
from gguf_tools.gguf_file import MAGIC
from gguf_tools.output.commit import commit_together
from gguf_tools.output.destination import check_room, unwritable
from gguf_tools.output.layout import Layout
from gguf_tools.output.partial import PartialFile
from gguf_tools.output.workers import Watch, write_tensors
from gguf_tools.storage import Blob

BLOCK = 512  # the unit of st_blocks


def write_files(
    layouts: Mapping[Path, Layout], sources: Iterable[Blob], threads: int, sync: bool, watch: Watch
) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    errors: dict[str, float] = {}
    done, total = 0, sum(layout.size for layout in layouts.values())
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(PartialFile(path, layout.size, sync)) for path, layout in layouts.items()]
            if len(files) > 1:
                check_room(files[0].destination, sum(map(_unreserved, files)))
            for file, layout in zip(files, layouts.values(), strict=True):
                errors |= write_tensors(layout, file.writer, threads, watch.part(done, total))
                done += layout.size
                _put(file, len(MAGIC), memoryview(layout.header)[len(MAGIC) :])
            for source in sources:
                source.check_unchanged()
            # The magic comes last, so that whatever a crash leaves does not pass for a GGUF file.
            for file in reversed(files):
                _put(file, 0, memoryview(MAGIC))
            watch.check()
            commit_together(files)
    except OSError as error:
        raise unwritable(next(iter(layouts)), error) from error
    return errors


def clear_abandoned(paths: Iterable[Path]) -> None:
    """Frees the space that a killed run held for these files."""
    for path in paths:
        with suppress(OSError, OutputError), PartialFile(path, 1, sync=False):
            pass


def _put(file: PartialFile, offset: int, data: memoryview) -> None:
    with file.writer() as write:
        write(offset, data)
    file.flush()


def _unreserved(file: PartialFile) -> int:
    """Where space cannot be claimed, each file alone may fit while all together do not."""
    blocks = getattr(file.path.stat(), "st_blocks", None)
    return 0 if blocks is None else max(0, file.size - BLOCK * int(blocks))
