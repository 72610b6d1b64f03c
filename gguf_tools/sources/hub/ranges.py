"""Reads a file on the hub by range requests."""

import re
import threading
from typing import Any, Protocol
from urllib.parse import urljoin, urlsplit

import huggingface_hub as hub
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from gguf_tools.errors import SourceError
from gguf_tools.sources.hub.client import Token
from gguf_tools.sources.hub.retries import NETWORK_ERRORS, PASSING_STATUSES, with_retries

LONGEST_STRIDE = 1 << 20
MOST_AHEAD = 8 << 20


class Address:
    """Where the hub sends us for a file's bytes. Asking counts against its rate limit, so threads share an answer."""

    def __init__(self, url: str, token: Token) -> None:
        self.url, self._token = url, token
        self._answer: hub.HfFileMetadata | None = None
        self._lock = threading.Lock()

    def resolve(self) -> hub.HfFileMetadata:
        with self._lock:
            self._answer = self._answer or self._ask(self.url)
            return self._answer

    def location(self) -> str:
        return urljoin(self.url, self.resolve().location)

    def size(self) -> int | None:
        size = self.resolve().size
        return self._ask(self.location()).size if size is None else size  # a redirect need not state it

    def forget(self, location: str) -> None:
        with self._lock:
            if self._answer and urljoin(self.url, self._answer.location) == location:  # else it was renewed
                self._answer = None

    def token_for(self, location: str) -> Token:
        """The user's is for the hub alone. An address elsewhere is signed."""
        return self._token if urlsplit(location)[:2] == urlsplit(self.url)[:2] else False

    def _ask(self, url: str) -> hub.HfFileMetadata:
        # Without a range, or the hub would sign the address for that range alone. With huggingface_hub's own Accept,
        # it would describe a Xet file and give no address.
        timeout = hub.constants.HF_HUB_ETAG_TIMEOUT
        return hub.get_hf_file_metadata(url, self.token_for(url), timeout, headers={"Accept": "*/*"})


class RemoteFile(Protocol):
    label: str
    address: Address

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
        address, done = self.file.address, 0
        location = address.location()
        headers = build_hf_headers(token=address.token_for(location))
        headers |= {"Range": f"bytes={start}-{start + len(buffer) - 1}", "Accept-Encoding": "identity"}
        timeout = hub.constants.HF_HUB_DOWNLOAD_TIMEOUT
        try:
            with hub.get_session().stream("GET", location, headers=headers, timeout=timeout) as response:
                is_refused = response.is_client_error and response.status_code not in PASSING_STATUSES
                if is_refused and location != address.url:  # its signature has expired
                    address.forget(location)
                    raise ConnectionError(f"its storage answered HTTP {response.status_code}")
                hf_raise_for_status(response)
                _check_range(response, start, self.file)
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
            "Download the model with `hf download`, and give its folder.",
            code="unreadable",
        )
