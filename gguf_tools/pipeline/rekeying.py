"""Gives a finished GGUF file other keys. All after the header is copied as it is."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gguf_tools.errors import OptionError
from gguf_tools.gguf_file import MAGIC, FileHeader, Packed
from gguf_tools.gguf_file.parts import PART
from gguf_tools.options import Running
from gguf_tools.output import check_destination, split_paths
from gguf_tools.output.destination import as_output_errors, check_room, make_folder
from gguf_tools.output.partial import PartialFiles
from gguf_tools.output.write import seal
from gguf_tools.pipeline.writing import STREAMING_THREADS
from gguf_tools.progress import Watch, among_threads
from gguf_tools.sources.gguf_files import GgufFile
from gguf_tools.sources.hub.fetching import Remote, download
from gguf_tools.sources.local import CACHED_REPO
from gguf_tools.storage import LocalFile, Reader
from gguf_tools.storage.reader import is_remote

STEP, REMOTE_STEP = 256 << 10, 8 << 20  # the one stays in the processor's cache, and the other is worth a request


def destinations(file: GgufFile, output: str | None) -> tuple[Path, ...]:
    """In place, only the first part: the others have no keys of the model."""
    first = file.parts[0].blob
    if output is None:
        if not isinstance(first, LocalFile) or _is_in_the_hubs_cache(first.path):
            raise OptionError(f"{first.label}: belongs to the hub, so it is not changed in place. Give --output.")
        return (first.path,)
    path = Path(output)
    if os.path.isdir(output) or output.endswith(("/", os.sep)):
        make_folder(path)
        path /= file.name
    if len(file.parts) > 1 and (part := PART.fullmatch(path.name)):
        path = path.with_name(part[1])
    paths = split_paths(path, len(file.parts))
    stored = (blob.cached if isinstance(blob, Remote) else blob for blob in file.blobs)
    inputs = [blob.path for blob in stored if isinstance(blob, LocalFile)]
    for each in paths:
        check_destination(each, inputs)
    return paths


def write_with_keys(
    file: GgufFile, keys: Mapping[str, Packed], paths: tuple[Path, ...], running: Running, watch: Watch
) -> None:
    parts = file.parts[: len(paths)]
    headers = [part.with_keys(part.metadata if index else keys) for index, part in enumerate(parts)]
    sizes = [len(header) + part.blob.size - part.data_start for header, part in zip(headers, parts, strict=True)]
    with as_output_errors(paths[0]):
        if downloads := [blob for blob in file.blobs if isinstance(blob, Remote) and blob.keep]:
            check_room(dict(zip(paths, sizes, strict=True)))
            with watch.stage("Downloading", 0, sum(blob.size for blob in downloads)) as stage:
                download(downloads, stage)
        with PartialFiles(dict(zip(paths, sizes, strict=True)), running.sync) as files:
            with watch.stage("Writing", 0, sum(sizes)) as stage:
                for index, (part, header) in enumerate(zip(parts, headers, strict=True)):
                    _copy_data(part, files, index, len(header), stage.part(sum(sizes[:index]), sum(sizes)))
                    files.put(index, len(MAGIC), memoryview(header)[len(MAGIC) :])
            for part in parts:
                part.blob.check_unchanged()
            seal(files, watch)


def _copy_data(part: FileHeader, files: PartialFiles, index: int, start: int, watch: Watch) -> None:
    threads, step = (STREAMING_THREADS, REMOTE_STEP) if is_remote(part.blob) else (1, STEP)
    size, reached = part.blob.size - part.data_start, 0

    def work(offsets: Iterator[int]) -> None:
        nonlocal reached
        buffer = memoryview(bytearray(step))
        with Reader() as reader, files.writer(index) as write:
            for offset in offsets:
                data = buffer[: size - offset]
                reader.fill(part.blob, part.data_start + offset, data)
                write(start + offset, data)
                reached = max(reached, offset + len(data))

    def report() -> None:
        watch.tick(start + reached, start + size)

    among_threads(range(0, size, step), work, threads, report)


def _is_in_the_hubs_cache(path: Path) -> bool:
    """There, a file is known by its checksum, and may serve several revisions."""
    places = (*Path(os.path.abspath(path)).parents, *path.resolve().parents)
    return any(place.name in ("blobs", "snapshots") and CACHED_REPO.fullmatch(place.parent.name) for place in places)
