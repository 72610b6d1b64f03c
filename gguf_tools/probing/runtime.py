"""What is asked of a llama.cpp, however it is installed."""

import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple, Self

from gguf_tools.errors import SourceError
from gguf_tools.output import Watch
from gguf_tools.storage import Array

CONTEXT = 256
POLL_SECONDS = 0.1
COMPLAINT = re.compile(r"error|fail|assert", re.IGNORECASE)


class RefusedError(Exception):
    """The runtime did not load or run a file. The argument is what it said."""


class Answer(NamedTuple):
    logits: Array  # flat; of some or all of the prompt's tokens, and always the same ones
    ids: list[list[int]]  # of each text, with no BOS or EOS


class Runtime(ABC):
    """Runs models on the CPU, while it is entered. llama.cpp aborts on some files, so it is never in this process."""

    def __init__(self, path: Path, watch: Watch) -> None:
        self.path, self.watch = path, watch

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="gguf-tools-")
        self.folder = Path(self._scratch.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @abstractmethod
    def run(self, model: Path, prompt: str, texts: Sequence[str] = (), threads: int = 1) -> Answer:
        """Raises RefusedError if the runtime cannot."""

    def start(self, command: Sequence[str | Path], output: int | IO[bytes]) -> "subprocess.Popen[bytes]":
        # llama.cpp's tools take flags from the environment, and an abort would start a debugger.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
        try:
            with (self.folder / "log").open("ab") as log:
                return subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=log,
                    cwd=self.folder,
                    env=environment | {"GGML_NO_BACKTRACE": "1"},
                )
        except OSError as error:
            raise self.unusable(error.strerror or str(error)) from error

    def clear_log(self) -> None:
        (self.folder / "log").write_bytes(b"")

    def complaint(self) -> str:
        """The first line of the log that sounds like one, or else the last."""
        lines = (self.folder / "log").read_text(encoding="utf-8", errors="replace").strip().splitlines()
        return next(filter(COMPLAINT.search, lines), lines[-1] if lines else "it ended without a word").strip()

    def unusable(self, cause: str) -> SourceError:
        return SourceError(f"{self.path}: cannot be run here ({cause}). Give a llama.cpp that works on this machine.")
