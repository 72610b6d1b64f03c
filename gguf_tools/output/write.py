"""Writes GGUF files: all of them, or none."""

from collections.abc import Sequence
from contextlib import suppress

from gguf_tools.gguf_file import MAGIC
from gguf_tools.output.layout import Layout
from gguf_tools.output.losses import Losses
from gguf_tools.output.partial import PartialFiles
from gguf_tools.output.resumable import ResumableFiles
from gguf_tools.output.work import Work
from gguf_tools.progress import Watch


def fill(files: PartialFiles, layouts: Sequence[Layout], threads: int, measures: bool, watch: Watch) -> list[Losses]:
    """All but the magic. That comes last, so that whatever a crash leaves does not pass for a GGUF file."""
    if isinstance(files, ResumableFiles):
        work = Work(layouts, files.writer, measures, files.saved.copy())
        try:
            losses = work.run(threads, watch, lambda: files.save(work.tally()) if files.is_due else None)
        except BaseException:
            with suppress(OSError):  # the last record still holds
                files.save(work.tally())
            raise
        files.save(work.tally())
    else:
        losses = Work(layouts, files.writer, measures).run(threads, watch)
    for index, layout in enumerate(layouts):
        files.put(index, len(MAGIC), memoryview(layout.header)[len(MAGIC) :])
    return losses


def seal(files: PartialFiles, watch: Watch) -> None:
    """Makes filled files GGUF files, and puts them in their places."""
    watch.check()
    for index in reversed(range(len(files.paths))):
        files.put(index, 0, MAGIC)
    watch.check()
    files.commit()
