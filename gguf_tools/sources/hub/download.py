"""One file's way into the hub's cache, by HTTP or by Xet, which another thread may stop."""

import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.utils._xet import abort_xet_session
from huggingface_hub.utils.tqdm import tqdm

from gguf_tools.errors import CancelledError, SourceError
from gguf_tools.sources.hub.client import Client
from gguf_tools.sources.hub.retries import with_retries
from gguf_tools.sources.hub.secrets import without_secrets

XET_DISK_ERROR = re.compile(r"IO Error: ([^:]+) \(os error (\d+)\)")


class Download:
    def __init__(self, client: Client, repo: str, revision: str, name: str) -> None:
        self.client, self.repo, self.revision, self.name = client, repo, revision, name
        self.label = f"{repo}/{name}"
        self.stopped = threading.Event()
        self._in_xet = False

    def run(self, advance: Callable[[int], None]) -> Path:
        """`advance` hears how many bytes have come, on any thread."""
        return with_retries(self.label, lambda: self._attempt(advance), self.stopped)

    def _attempt(self, advance: Callable[[int], None]) -> Path:
        try:
            path = hub.hf_hub_download(
                self.repo,
                self.name,
                revision=self.revision,
                token=self.client.token,
                cache_dir=self.client.cache,
                tqdm_class=self._counter(advance),
            )
            return Path(path)
        except RuntimeError as error:  # hf_xet's, whatever went wrong
            if of_disk := XET_DISK_ERROR.search(str(error)):
                raise OSError(int(of_disk[2]), of_disk[1]) from error
            raise ConnectionError(str(error)) from error
        except ValueError as error:  # such as a file that is too large for HTTP
            message = f"{self.label}: cannot be downloaded ({without_secrets(str(error))}). Try --stream."
            raise SourceError(message, code="unreadable") from error
        finally:
            self._in_xet = False

    def stop(self) -> None:
        self.stopped.set()
        if self._in_xet:
            # As huggingface_hub does on Ctrl-C; nothing narrower closes the connections. Our other downloads retry.
            abort_xet_session()  # type: ignore[no-untyped-call]

    def check(self) -> None:
        if self.stopped.is_set():
            raise CancelledError

    def _counter(self, advance: Callable[[int], None]) -> type[tqdm]:
        download = self

        class Counter(tqdm):
            """A progress bar that draws nothing. It is made just before the first byte is asked for."""

            monitor_interval = 0  # or tqdm would leave a thread behind

            def __init__(self, *arguments: Any, **keywords: Any) -> None:
                super().__init__(*arguments, **keywords | {"disable": True})  # type: ignore[no-untyped-call]
                self.is_xet = download._in_xet = "xet" in (keywords.get("name") or "")
                download.check()

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                advance(int(self.n))
                if not self.is_xet:  # hf_xet would print the error, and go on
                    download.check()

        return Counter
