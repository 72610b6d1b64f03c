"""A file of a model on the hub. Whoever put it into the cache, it is checked before a conversion relies on it."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import huggingface_hub as hub

from gguf_tools.errors import SourceError
from gguf_tools.sources.hub.client import Client
from gguf_tools.sources.hub.download import Download
from gguf_tools.sources.hub.ranges import Address, RangeStream
from gguf_tools.sources.hub.retries import hub_failure, warn, with_retries
from gguf_tools.storage import Blob, LocalFile, MemoryBlob, Reader, Stream

WEIGHTS = (".safetensors", ".bin", ".gguf")
STREAMED = (
    "--stream cannot check the weights against the hub's SHA-256, which is of whole files. "
    "It checks the commit, each range's place and length, and the small files' checksums."
)
STEP = 1 << 20

Reads = set[tuple[int, int, int]]  # offset, size, CRC-32


@dataclass(frozen=True)
class Commit:
    client: Client
    repo: str
    id: str
    revision: str  # by which it was asked for
    may_download: bool
    notes: list[str] = field(default_factory=list)  # they grow as its files are opened

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class HubFile:
    """A small file is fetched and checked when it is opened; weights when `download` is called."""

    def __init__(self, commit: Commit, name: str, size: int | None, checksum: str | None, cached: Path | None) -> None:
        self.commit, self.name = commit, name
        self.label = f"{commit.repo}/{name}"
        self.address = Address(hub.hf_hub_url(commit.repo, name, revision=commit.id), commit.client.token)
        self.keep = commit.may_download or cached is not None
        self.cached = LocalFile(cached) if cached else None
        self.local: LocalFile | None = None  # once it is checked
        self._listed_size, self._listed_checksum = size, as_checksum(checksum) or cached_checksum(cached)
        self._download = Download(commit.client, commit.repo, commit.id, name)
        self._early_reads: Reads = set()

    @cached_property
    def size(self) -> int:
        size = self._listed_size
        if size is None:  # mirrors list no sizes
            size = with_retries(self.label, self.address.size)
        if size is None:
            raise SourceError(
                f"{self.label}: has no size on this hub. Download the model, and give its folder.", code="unreadable"
            )
        return size

    @cached_property
    def checksum(self) -> str | None:
        return self._listed_checksum or as_checksum(with_retries(self.label, self.address.resolve).etag)

    @property
    def is_remote(self) -> bool:
        return not (self.local or (self.cached and self.cached.size == self.size))

    def open(self) -> Stream:
        if self.local:
            return self.local.open()
        if (self.keep or not self.name.endswith(WEIGHTS)) and not self.checksum:
            self.commit.note(f"The hub gives no checksum for some files of {self.commit.repo}: they are not checked.")
        if not self.name.endswith(WEIGHTS):
            return (self.download() if self.keep else self._read_whole()).open()
        if not self.keep:
            self.commit.note(STREAMED)
            return RangeStream(self)
        return NotedStream(
            self.cached.open() if self.cached and not self.is_remote else RangeStream(self), self._early_reads
        )

    def check_unchanged(self) -> None:
        if self.local:  # a commit cannot change
            self.local.check_unchanged()

    def download(self, advance: Callable[[int], None] = lambda _: None) -> LocalFile:
        """`advance` hears how many bytes have come or been checked, on any thread."""
        local = self.cached or LocalFile(self._download.run(advance))
        if not self._is_sound(local, advance):
            if not self.commit.may_download:
                raise SourceError(
                    f"{local.label}: has not the hub's checksum. Convert online and without --stream, which replaces "
                    "it; or, if it was changed on purpose, give its folder."
                )
            warn(f"{self.label}: has not the hub's checksum. Downloading it again.")
            self._evict(local.path)
            local = LocalFile(self._download.run(advance))
            if not self._is_sound(local, advance):
                self._evict(local.path)
                raise self._arrived_damaged()
        if not has_reads(local, self._early_reads):
            raise SourceError(
                f"{self.label}: was damaged when the plan was made, and is sound now. Convert again.", code="changed"
            )
        if self.commit.may_download:
            self.commit.client.remember(self.commit.repo, self.commit.revision, self.commit.id)
        self.local = local
        return local

    def make_local(self) -> None:
        if self.keep and not self.local:
            self.download()

    def stop(self) -> None:
        self._download.stop()

    def _read_whole(self) -> Blob:
        content = bytearray(self.size)
        RangeStream(self).readinto(memoryview(content))
        if not self._is_sound(blob := MemoryBlob(self.label, bytes(content)), lambda _: None):
            raise self._arrived_damaged()
        return blob

    def _is_sound(self, blob: Blob, advance: Callable[[int], None]) -> bool:
        def step(count: int) -> None:
            advance(count)
            self._download.check()

        return blob.size == self.size and (not self.checksum or has_checksum(blob, self.checksum, step))

    def _evict(self, link: Path) -> None:
        """With the blob, or a download would link to it again. What lies outside the cache is the user's own."""
        self.cached, blob = None, link.resolve()
        try:
            if blob.is_relative_to(self.commit.client.cache.resolve()):
                blob.unlink(missing_ok=True)
            link.unlink(missing_ok=True)
        except OSError as error:
            raise hub_failure(self.label, error, "is damaged, and a new copy ") from error

    def _arrived_damaged(self) -> SourceError:
        return SourceError(
            f"{self.label}: arrived without the checksum that the hub states, and was not kept. "
            "Try again; if it recurs, check the proxy or the mirror in HF_ENDPOINT, and the disk.",
            code="network",
        )


def cached_checksum(link: Path | None) -> str | None:
    """The cache names a blob by its ETag. Where links cannot be made, it does not keep that name."""
    with suppress(OSError):
        if link and (blob := Path(os.readlink(link))).parent.name == "blobs":
            return as_checksum(blob.name)
    return None


def as_checksum(text: str | None) -> str | None:
    """A mirror's ETag may be anything, and a gated model's checksums may be hidden."""
    return text.lower() if text and re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", text) else None


def has_checksum(blob: Blob, checksum: str, advance: Callable[[int], None]) -> bool:
    """The hub gives SHA-256 for a file in LFS, and git's blob id for any other. An ETag does not say which it is."""
    git = b"blob %d\0" % blob.size
    algorithm, prefixes = ("sha256", (b"", git)) if len(checksum) == 64 else ("sha1", (git, b""))
    return any(_digest(blob, algorithm, prefix, advance) == checksum for prefix in prefixes)


def _digest(blob: Blob, algorithm: str, prefix: bytes, advance: Callable[[int], None]) -> str:
    digest, buffer = hashlib.new(algorithm, prefix, usedforsecurity=False), memoryview(bytearray(STEP))
    with Reader() as reader:
        for start in range(0, blob.size, STEP):
            part = buffer[: blob.size - start]
            reader.fill(blob, start, part)
            digest.update(part)
            advance(start + len(part))
    return digest.hexdigest()


class NotedStream:
    """Notes what is read. A plan holds scales from before the file could be checked, which must be its own."""

    def __init__(self, stream: Stream, reads: Reads) -> None:
        self.stream, self.reads, self.position = stream, reads, 0

    def seek(self, offset: int) -> None:
        self.position = offset
        self.stream.seek(offset)

    def readinto(self, buffer: memoryview) -> int:
        count = self.stream.readinto(buffer) or 0
        self.reads.add((self.position, count, zlib.crc32(buffer[:count])))
        self.position += count
        return count

    def close(self) -> None:
        self.stream.close()


def has_reads(blob: Blob, reads: Reads) -> bool:
    with Reader() as reader:
        return all(zlib.crc32(reader.read(blob, offset, size)) == crc for offset, size, crc in sorted(reads))
