"""Writes a model's files: all of them, or none."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from gguf_tools.gguf_file import MAGIC
from gguf_tools.output.destination import unwritable
from gguf_tools.output.layout import Layout
from gguf_tools.output.partial import PartialFiles
from gguf_tools.output.workers import write_tensors
from gguf_tools.progress import Watch
from gguf_tools.storage import Blob


def write_files(
    layouts: Mapping[Path, Layout], sources: Iterable[Blob], threads: int, sync: bool, watch: Watch
) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    errors: dict[str, float] = {}
    done, total = 0, sum(layout.size for layout in layouts.values())
    try:
        with PartialFiles({path: layout.size for path, layout in layouts.items()}, sync) as files:
            for index, layout in enumerate(layouts.values()):
                errors |= write_tensors(layout, partial(files.writer, index), threads, watch.part(done, total))
                done += layout.size
                files.put(index, len(MAGIC), memoryview(layout.header)[len(MAGIC) :])
            for source in sources:
                source.check_unchanged()
            # The magic comes last, so that whatever a crash leaves does not pass for a GGUF file.
            for index in reversed(range(len(layouts))):
                files.put(index, 0, MAGIC)
            watch.check()
            files.commit()
    except OSError as error:
        raise unwritable(next(iter(layouts)), error) from error
    return errors


def write_text(path: Path, text: str) -> None:
    data = text.encode()
    try:
        with PartialFiles({path: len(data)}, sync=False) as files:
            files.put(0, 0, data)
            files.commit()
    except OSError as error:
        raise unwritable(path, error) from error
