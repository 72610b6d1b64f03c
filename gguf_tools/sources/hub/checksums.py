"""Whether a file, and what was read of it before it was whole, has the bytes that the hub states."""

import hashlib
import re
import zlib
from collections.abc import Callable

from gguf_tools.storage import Blob, Reader, Stream

STEP = 1 << 20

Reads = set[tuple[int, int, int]]  # offset, size, CRC-32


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
