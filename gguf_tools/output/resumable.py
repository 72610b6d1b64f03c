"""Partial files that outlive an interrupted run, and the record of how much of them is on the disk."""

import hashlib
import io
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gguf_tools.errors import ConversionError, OutputError
from gguf_tools.output.partial import RESUMABLE, PartialFiles, partial_path, sync_file, sync_folder, try_lock
from gguf_tools.output.tally import Tally
from gguf_tools.weights import Loss

FORMAT = 1
# A kill loses this share of the time so far, but at least and at most so many seconds.
AT_RISK, LEAST_SECONDS, MOST_SECONDS = 0.02, 0.25, 30
HOPELESS = "damaged", "unsupported", "changed", "parts_differ"  # errors after which the work is of no use


class Origin(NamedTuple):
    """All that the bytes follow from. Any difference in it means other bytes."""

    version: str
    source: str
    options: str


DIFFERENCES = Origin("another version began it", "the source has changed", "it was begun with other options")


class ResumableFiles(PartialFiles):
    """A record is written only after the bytes that it vouches for have reached the disk, and is replaced whole."""

    def __init__(self, sizes: Mapping[Path, int], sync: bool, origin: Origin) -> None:
        super().__init__(sizes, sync)
        self.origin, self.saved = origin, Tally.empty(len(sizes))
        self.why_restarted: str | None = None
        self._record = _record_path(self.destinations[0])
        self._begun = self._saved_at = time.monotonic()
        self._is_in_doubt = False

    def __exit__(self, *failure: object) -> None:
        is_hopeless = any(isinstance(each, ConversionError) and each.code in HOPELESS for each in failure)
        if self.saved.chunks and not is_hopeless and not self.is_committed:
            self.paths = []
        elif self.paths:
            self._forget()
        super().__exit__()

    @property
    def is_due(self) -> bool:
        interval = min(max(AT_RISK * (self._saved_at - self._begun), LEAST_SECONDS), MOST_SECONDS)
        return time.monotonic() >= self._saved_at + interval

    def save(self, tally: Tally) -> None:
        if tally.chunks == self.saved.chunks or self._is_in_doubt:
            return
        self._is_in_doubt = True  # after a failed sync, the next may succeed though the bytes are lost
        for path, now, before in zip(self.paths, tally.sizes, self.saved.sizes, strict=True):
            if now != before:
                sync_file(path)
        self._is_in_doubt = False
        lengths = [path.stat().st_size for path in self.paths]
        body = json.dumps({"format": FORMAT, "origin": self.origin, "lengths": lengths, **vars(tally)}).encode()
        draft = partial_path(self.destinations[0], RESUMABLE, "draft")
        draft.write_bytes(_checksum(body) + body)
        sync_file(draft)
        os.replace(draft, self._record)
        self.saved, self._saved_at = tally, time.monotonic()

    def hand_over(self) -> list[Path]:
        """Leaves the files to whoever will commit them."""
        paths, self.paths = self.paths, []
        return paths

    def _create(self) -> None:
        paths = self.paths_of(RESUMABLE)
        while True:
            self._first = io.FileIO(paths[0], "a")
            if try_lock(self._first) is False:
                raise OutputError(
                    f"{self.destinations[0]}: is being written by another run. Wait for it, or stop it.", code="busy"
                )
            with suppress(FileNotFoundError):  # unless that run has just finished with the file
                if os.path.samestat(os.fstat(self._first.fileno()), paths[0].stat()):
                    break
            self._first.close()
        self.paths = paths
        if self._record.exists():
            self.why_restarted = self._take_up(_read(self._record))
        if not self.saved.chunks:
            self._start_again()

    def _take_up(self, record: dict[str, Any] | None) -> str | None:
        """Or else says why not."""
        if record is None:
            return "its record is damaged"
        if record.get("format") != FORMAT:
            return DIFFERENCES.version
        for then, now, difference in zip(record["origin"], self.origin, DIFFERENCES, strict=True):
            if then != now:
                return difference
        if not all(p.is_file() and p.stat().st_size >= n for p, n in zip(self.paths, record["lengths"], strict=True)):
            return "some of its files are missing or cut short"
        losses = [{name: loss and Loss(*loss) for name, loss in file.items()} for file in record["losses"]]
        self.saved = Tally(record["chunks"], record["sizes"], losses)
        return None

    def _start_again(self) -> None:
        """The record goes first, and for good: it must never be found beside new, empty files."""
        assert self._first
        if self._record.exists():
            self._record.unlink()
            sync_folder(self._record.parent)
        self.clear_others()
        if os.fstat(self._first.fileno()).st_size:
            self._first.truncate(0)

    def _forget(self) -> None:
        for name in "record", "draft":
            with suppress(OSError):
                partial_path(self.destinations[0], RESUMABLE, name).unlink()


def saved_bytes(destination: Path) -> int:
    """Of the files that begin with this one."""
    record = _read(_record_path(destination.resolve()))
    return sum(record["sizes"]) if record and record.get("format") == FORMAT else 0


def _record_path(destination: Path) -> Path:
    return partial_path(destination, RESUMABLE, "record")


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError):
        checksum, end, body = path.read_bytes().partition(b"\n")
        if checksum + end == _checksum(body):
            return dict(json.loads(body))
    return None


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode() + b"\n"
