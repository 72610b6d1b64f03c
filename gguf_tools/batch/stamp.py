"""A hidden file beside an output that says what it was made from. Inside it, file times would change its bytes."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress

from gguf_tools.pipeline import Output
from gguf_tools.pipeline.cards import CARD_FILES
from gguf_tools.pipeline.fingerprints import origin_of
from gguf_tools.pipeline.outputs import all_files


class Stamp:
    def __init__(self, outputs: Sequence[Output]) -> None:
        """Made before writing, so that a source which changes meanwhile is not taken for the one that was read."""
        self.outputs, self.origin = list(all_files(outputs)), origin_of(outputs)
        first = self.outputs[0]
        digest = hashlib.sha256(os.fsencode(first.name)).hexdigest()
        self.path = first.with_name(f".{first.name[:40]}.{digest[:8]}.stamp")
        self.card = list(map(first.with_name, CARD_FILES)) if outputs[0].writing.card else []

    def is_current(self) -> bool:
        try:
            return self.path.read_bytes() == self._content() and all(map(os.path.exists, self.card))
        except OSError:
            return False

    def save(self) -> None:
        with suppress(OSError):  # without it, the next run only does the work again
            self.path.write_bytes(self._content())

    def _content(self) -> bytes:
        states = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, self.outputs)]
        return json.dumps({"format": 1, "origin": " ".join(self.origin), "outputs": states}).encode()
