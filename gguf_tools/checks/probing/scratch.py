"""The file that a runtime is given. One model differs little from the last, so only the difference is written."""

from collections.abc import Collection
from pathlib import Path

from gguf_tools.checks.probing.specimen import Tensor
from gguf_tools.gguf_file import Metadata, pack_header, padded
from gguf_tools.storage import Array

HEADER_STEP = 1 << 16  # a header is filled up to a multiple of this, so that side tensors do not move the data
FILLER = "gguf_tools.filler"


class ScratchFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: dict[int, Array] = {}  # by offset
        path.write_bytes(b"")

    def write(self, metadata: Metadata, tensors: Collection[Tensor]) -> None:
        entries = [tensor.entry for tensor in tensors]
        room = -len(pack_header(metadata | {FILLER: ""}, entries)) % HEADER_STEP
        before, self._held = self._held, {}
        with self.path.open("r+b") as file:
            offset = file.write(pack_header(metadata | {FILLER: " " * room}, entries))
            for _, data in tensors:
                if before.get(offset) is not data:
                    file.seek(offset)
                    file.write(data.data)
                self._held[offset] = data
                offset += padded(data.nbytes)
            file.truncate(offset)
