"""Writes one GGUF file."""

from collections.abc import Iterable
from pathlib import Path

from gguf_tools.gguf_file import MAGIC
from gguf_tools.output.destination import unwritable
from gguf_tools.output.layout import Layout
from gguf_tools.output.partial import PartialFile
from gguf_tools.output.workers import Watch, write_tensors
from gguf_tools.storage import Blob


def write_file(
    layout: Layout, path: Path, sources: Iterable[Blob], threads: int, sync: bool, watch: Watch
) -> dict[str, float]:
    """Returns the NMSE of each tensor for which it was measured."""
    try:
        with PartialFile(path, layout.size, sync) as file:
            errors = write_tensors(layout, file.writer, threads, watch)
            for source in sources:
                source.check_unchanged()
            header = memoryview(layout.header)
            with file.writer() as write:
                write(len(MAGIC), header[len(MAGIC) :])
                file.flush()
                # The magic comes last, so that whatever a crash leaves does not pass for a GGUF file.
                write(0, header[: len(MAGIC)])
            file.flush()
            watch.check()
            file.commit()
    except OSError as error:
        raise unwritable(path, error) from error
    return errors
