"""A hidden file beside an output that says what it was made from. Inside it, file times would change its bytes."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gguf_tools.options import PATH_OPTIONS, Reading, Writing
from gguf_tools.pipeline import Output
from gguf_tools.storage import LocalFile


class Stamp:
    def __init__(self, output: Output, reading: Reading, writing: Writing) -> None:
        """Made before writing, so that a source which changes meanwhile is not taken for the one that was read."""
        self.outputs = [path for path, _ in output.files]
        first = self.outputs[0]
        self.path = first.with_name(f".{first.name[:40]}.{_digest(os.fsencode(first.name))[:8]}.stamp")

        folder = output.source.folder
        configs = [name for name in sorted(folder.files) if name.endswith("config.json")]
        local_configs = [name for name in configs if isinstance(folder.files[name], LocalFile)]
        facts = {
            "headers": [_digest(layout.header) for _, layout in output.files],  # with our version and the commit
            "options": [_telling(reading), _telling(writing)],
            "configs": [_digest(folder.read_bytes(name)) for name in local_configs],
            "adapters": [(adapter.config.values, adapter.share) for adapter in output.source.adapters],
            "inputs": _states(output.inputs),
            # Copying tools set the time of modification back, but not this one.
            "changes": [os.stat(path).st_ctime_ns for path in output.inputs if os.path.isfile(path)],
        }
        self.origin = _digest(json.dumps(facts, default=str).encode())

    def is_current(self) -> bool:
        try:
            return self.path.read_bytes() == self._content()
        except OSError:
            return False

    def save(self) -> None:
        with suppress(OSError):  # without it, the next run only does the work again
            self.path.write_bytes(self._content())

    def _content(self) -> bytes:
        return json.dumps({"format": 1, "origin": self.origin, "outputs": _states(self.outputs)}).encode()


def _telling(choices: Reading | Writing) -> dict[str, Any]:
    """Streaming changes no byte, and a path has many spellings: the headers and the inputs show what it led to."""
    silent = *PATH_OPTIONS, "stream", "hub", "mmproj", "adapters"
    return {key: value for key, value in vars(choices).items() if key not in silent}


def _states(paths: Iterable[Path]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, filter(os.path.isfile, paths))]


def _digest(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()
