"""Reads a file on the hub by range requests, and says what went wrong when that fails."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from gguf_tools.errors import SourceError

T = TypeVar("T")

# The second is the base class of whichever HTTP library this huggingface_hub uses.
NETWORK_ERRORS: tuple[type[Exception], ...] = (OSError, errors.HTTPError)  # type: ignore[attr-defined]
PAUSES = (0, 0.1, 0.5, 1, 2, 4, 8, 16, 30)  # in seconds, between attempts that bring no byte
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
LONGEST_PAUSE = 300  # that a hub may ask for

LONGEST_STRIDE = 1 << 20
MOST_AHEAD = 8 << 20


class RemoteFile(Protocol):
    label: str
    url: str
    location: str

    @property
    def size(self) -> int: ...


class RangeStream:
    """One request for each read; but a run of small, evenly spaced reads is served from ever longer ones."""

    def __init__(self, file: RemoteFile) -> None:
        self.file = file
        self.position = 0
        self._last = self._stride = self._run = 0
        self._ahead_start, self._ahead = 0, memoryview(b"")

    def seek(self, offset: int) -> None:
        self.position = offset

    def close(self) -> None:
        self._ahead = memoryview(b"")

    def readinto(self, buffer: memoryview) -> int:
        start, left = self.position, self.file.size - self.position
        buffer = buffer[: max(0, left)]
        stride, self._last = start - self._last, start
        self._run = self._run + 1 if 0 < stride == self._stride <= LONGEST_STRIDE else 0
        self._stride = stride
        self.position += len(buffer)

        if not self._ahead_start <= start <= self._ahead_start + len(self._ahead) - len(buffer):
            ahead = min(self._run * stride, MOST_AHEAD, left)
            if ahead <= len(buffer):
                return self._fill(start, buffer)
            self._ahead_start, self._ahead = start, memoryview(bytearray(ahead))
            self._fill(start, self._ahead)
        buffer[:] = self._ahead[start - self._ahead_start :][: len(buffer)]
        return len(buffer)

    def _fill(self, start: int, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer):
            done += with_retries(self.file.label, lambda: self._request(start + done, buffer[done:]))  # noqa: B023
        return done

    def _request(self, start: int, buffer: memoryview) -> int:
        """Returns how many bytes came, which is at least one."""
        file, location, done = self.file, self.file.location, 0
        # The token is for the hub alone. An address that it redirects to is signed, until that expires.
        headers = build_hf_headers(token=None if location == file.url else False)
        headers |= {"Range": f"bytes={start}-{start + len(buffer) - 1}", "Accept-Encoding": "identity"}
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        try:
            with hub.get_session().stream("GET", location, headers=headers, timeout=timeout) as response:
                elsewhere = urlsplit(str(response.url)).netloc != urlsplit(file.url).netloc
                if elsewhere and response.is_client_error and response.status_code not in PASSING_STATUSES:
                    file.location = file.url
                    raise ConnectionError(f"its storage answered HTTP {response.status_code}")
                hf_raise_for_status(response)
                _check_range(response, start, file)
                if elsewhere:
                    file.location = str(response.url)
                for data in response.iter_bytes():
                    count = min(len(data), len(buffer) - done)
                    buffer[done : done + count] = data[:count]
                    done += count
                    if count < len(data):
                        break
        except NETWORK_ERRORS:
            if not done:
                raise
        if not done:
            raise ConnectionError("the answer was empty")
        return done


def _check_range(response: Any, start: int, file: RemoteFile) -> None:
    if response.status_code == 200 and start == 0:
        return
    stated = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
    if response.status_code != 206 or not stated or stated[1] != str(start) or stated[2] not in ("*", str(file.size)):
        raise SourceError(
            f"{file.label}: this hub did not send the range of bytes that was asked for. "
            "Download the model with `hf download`, and give its folder."
        )


def with_retries(label: str, attempt: Callable[[], T]) -> T:
    try:
        return retry(attempt, PAUSES)
    except NETWORK_ERRORS as error:
        raise hub_failure(label, error) from error


def retry(attempt: Callable[[], T], pauses: Iterable[float]) -> T:
    """For as long as the failure is of a kind that may pass."""
    pauses = iter(pauses)
    while True:
        try:
            return attempt()
        except NETWORK_ERRORS as error:
            response = error.response if isinstance(error, errors.HfHubHTTPError) else None
            pause = next(pauses, None)
            is_final = response is not None and response.status_code not in PASSING_STATUSES
            if pause is None or is_final or isinstance(error, errors.OfflineModeIsEnabled):
                raise
            asked = response.headers.get("Retry-After", "") if response is not None else ""
            time.sleep(min(int(asked), LONGEST_PAUSE) if re.fullmatch(r"[0-9]{1,9}", asked) else pause)


def hub_failure(label: str, error: Exception, preface: str = "") -> SourceError:
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        cause = "is gated. Accept its terms on its page on the hub, then run `hf auth login` or set HF_TOKEN"
    elif isinstance(error, errors.OfflineModeIsEnabled):
        cause = "is not in the hub's cache, and HF_HUB_OFFLINE is set. Unset that, or give a folder"
    elif isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        way_out = "Try again later" if status in PASSING_STATUSES else "Check the name, and your token's permissions"
        cause = f"was refused by the hub (HTTP {status}). {way_out}"
    elif isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError | TimeoutError):
        cause = f"cannot be stored in the hub's cache ({error.strerror}). Set HF_HOME to another disk, or pass --stream"
    else:
        cause = f"cannot be fetched ({str(error) or type(error).__name__}). Check the connection, and try again"
    return SourceError(f"{label}: {preface}{cause}.")
