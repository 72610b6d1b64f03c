"""Fetches what planned outputs need, and writes them all from one read of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gguf_tools.errors import in_bytes
from gguf_tools.options import Running
from gguf_tools.output import clear_abandoned, usable_cores
from gguf_tools.output.destination import as_output_errors, check_room, make_folder
from gguf_tools.output.ordered import write_stream
from gguf_tools.output.partial import RESUMABLE, PartialFiles
from gguf_tools.output.resumable import ResumableFiles
from gguf_tools.output.write import fill, seal
from gguf_tools.pipeline.fingerprints import marked, origin_of
from gguf_tools.pipeline.outputs import Outcome, Output, all_files
from gguf_tools.pipeline.parts import check_siblings
from gguf_tools.progress import Watch
from gguf_tools.report import Report
from gguf_tools.sources.hub.fetching import download

STREAMING_THREADS = 8  # they mostly wait for the network


def write_here(outputs: Sequence[Output], running: Running, watch: Watch) -> list[Report]:
    outputs = [watch.wait_for(marked, output) for output in outputs]
    check_siblings(outputs)
    make_room(outputs, running.resume)  # a full disk is better heard of before hours of downloading
    outputs, done = fetched(outputs, running, watch)
    total, outcome = done + sum(output.size for output in outputs), Outcome()
    with watch.stage("Writing", done, total) as stage:
        size, streamed = total - done, 0
        if (first := outputs[0]).stream is not None:
            layout, threads = first.layouts[0], threads_for(outputs, running)
            losses = write_stream(layout, first.stream, first.source.shards, threads, stage.part(0, size))
            outcome, streamed = Outcome({None: losses}), layout.size
        if all_files(outputs):
            with filled(outputs, running, stage.part(streamed, size)) as (files, found):
                check_siblings(outputs)
                seal(files, watch)
            outcome = outcome.plus(found)
    return [output.report(outcome) for output in outputs]


def make_room(outputs: Sequence[Output], resume: bool) -> None:
    if not (sizes := _sizes(outputs)):
        return
    for path in sizes:
        make_folder(path.parent)
    clear_abandoned(*sizes, spare_resumable=resume)
    check_room(still_missing([sizes]) if resume else sizes)


def still_missing(shares: Iterable[dict[Path, int]]) -> dict[Path, int]:
    """The bytes that each file takes beyond its resumable work. The files of a share are resumed together."""
    parts = (PartialFiles(sizes, sync=False) for sizes in shares)
    return {path: size for files in parts for path, size in files.missing(files.paths_of(RESUMABLE)).items()}


def fetched(outputs: Sequence[Output], running: Running, watch: Watch) -> tuple[list[Output], int]:
    """Also returns how many bytes that took."""
    downloads = outputs[0].source.downloads()
    size = sum(shard.size for shard in downloads)
    if downloads:
        verb = "Checking" if all(shard.cached for shard in downloads) else "Downloading"
        with watch.stage(verb, 0, size + sum(output.size for output in outputs)) as stage:
            download(downloads, stage)
    return [output.widened(threads_for(outputs, running), watch) for output in outputs], size


@contextmanager
def filled(outputs: Sequence[Output], running: Running, watch: Watch) -> Iterator[tuple[PartialFiles, Outcome]]:
    """The files, whole and checked, but not yet in their places."""
    layouts, sizes = all_files(outputs), _sizes(outputs)
    with as_output_errors(next(iter(sizes))):
        origin = origin_of(outputs) if running.resume else None
        with ResumableFiles(sizes, running.sync, origin) if origin else PartialFiles(sizes, running.sync) as files:
            start = _start(files, list(sizes)) if isinstance(files, ResumableFiles) else Outcome()
            for note in start.notes:
                watch.tell(note)
            measures = any(output.writing.card for output in outputs)
            losses = fill(files, list(layouts.values()), threads_for(outputs, running), measures, watch)
            for shard in outputs[0].source.shards:
                shard.check_unchanged()
            yield files, start.plus(Outcome(dict(zip(layouts, losses, strict=True))))


def threads_for(outputs: Sequence[Output], running: Running) -> int:
    return running.threads or (STREAMING_THREADS if outputs[0].source.remote_shards() else usable_cores())


def _start(files: ResumableFiles, paths: Sequence[Path]) -> Outcome:
    if files.why_restarted:
        return Outcome(notes=(f"The earlier work on {paths[0].name} was not resumed: {files.why_restarted}.",))
    if not (done := sum(files.saved.sizes)):
        return Outcome()
    note = f"The work on {paths[0].name} was resumed at {in_bytes(done)} of {in_bytes(sum(files.sizes))}."
    return Outcome(resumed=dict(zip(paths, files.saved.sizes, strict=True)), notes=(note,))


def _sizes(outputs: Sequence[Output]) -> dict[Path, int]:
    return {path: layout.size for path, layout in all_files(outputs).items()}
