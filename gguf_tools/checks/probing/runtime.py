"""What is asked of a llama.cpp, however it is installed."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, Self

from gguf_tools.errors import SourceError
from gguf_tools.progress import Watch, on_threads
from gguf_tools.storage import Array

CONTEXT = 256
TIMEOUT_SECONDS = 1800  # a large model loads for minutes, and a GPU's first run compiles shaders
COMPLAINT = re.compile(r"error|fail|assert", re.IGNORECASE)
WEIGHTS_PLACED = re.compile(r"(\S+) model buffer size")
HOST_MEMORY = re.compile(r"CPU|AMX|_Host")


class RefusedError(Exception):
    """The runtime did not load or run a file. The argument is what it said."""


class Device(NamedTuple):
    name: str  # llama.cpp's, such as Vulkan0
    description: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.description})" if self.description else self.name


CPU = Device("CPU")


class Answer(NamedTuple):
    logits: Array  # a row for some or all of the prompt's tokens, and always the same ones
    ids: list[list[int]]  # of each text, with no BOS or EOS


class Node(NamedTuple):
    """A tensor that the graph has computed."""

    name: str
    weight: str  # that it reads, or else the last one that was read
    is_product: bool  # of that weight
    peak: float  # its largest magnitude; infinite if any value is not finite


class Runtime(ABC):
    """Runs models while it is entered. llama.cpp aborts on some files, so it is never in this process."""

    gives_vectors = True  # of a model that has no logits, in their place

    def __init__(self, path: Path, watch: Watch, timeout: float | None = None) -> None:
        self.path, self.watch, self.timeout = path, watch, timeout or TIMEOUT_SECONDS

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="gguf-tools-")
        self.folder = Path(self._scratch.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    @abstractmethod
    def run(
        self,
        model: Path,
        prompt: str,
        texts: Sequence[str] = (),
        threads: int = 1,
        device: Device = CPU,
        adapter: Path | None = None,
    ) -> Answer:
        """Raises RefusedError if the runtime cannot."""

    @abstractmethod
    def gpus(self) -> list[Device]: ...

    def trace(self, model: Path, prompt: str, threads: int, device: Device, pattern: str) -> list[Node] | None:
        """The nodes whose name or weight matches, in order. None if this runtime cannot show them."""
        return None

    def see(self, model: Path, projector: Path, side: int, count: int) -> Array:
        """The first values that libmtmd makes of a black square. Raises RefusedError if the runtime cannot."""
        raise RefusedError("it has no libmtmd")

    def find_device(self, name: str) -> Device:
        """`name` is cpu, gpu for the first of them, or llama.cpp's name for one."""
        if name.lower() == "cpu":
            return CPU
        if gpu := named_gpu(name, self.gpus()):
            return gpu
        raise self._without("has no GPU" if name.lower() == "gpu" else f"has no device {name!r}")

    def check_used(self, device: Device) -> None:
        """By the last run. llama.cpp falls back to the CPU in silence."""
        if device != CPU and not weights_reached_a_gpu(self._log()):
            raise self._without(f"put no weights on {device.name}, so the CPU ran the model")

    def _without(self, cause: str) -> SourceError:
        return SourceError(
            f"{self.path}: {cause}. Its devices: {', '.join(map(str, [CPU, *self.gpus()]))}. "
            "Give another --device, or a build that has your GPU's back end and finds its driver."
        )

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
                    start_new_session=True,  # so that `kill` reaches the program behind a wrapper script
                )
        except OSError as error:
            raise self.unusable(error.strerror or str(error)) from error

    def wait_for(self, child: "subprocess.Popen[bytes]", read: Callable[[], bytes]) -> bytes:
        """Kills the child if the caller cancels, or if it takes too long."""
        deadline, answers = time.monotonic() + self.timeout, []

        def check() -> None:
            self.watch.check()
            if time.monotonic() > deadline:
                raise SourceError(
                    f"{self.path}: gave no answer in {self.timeout:g} s, and was stopped. "
                    "If it is only slow, give a larger --timeout."
                )

        on_threads(lambda _: answers.append(read()), 1, check, abort=lambda: kill(child))
        return answers[0]

    def clear_log(self) -> None:
        (self.folder / "log").write_bytes(b"")

    def _log(self) -> str:
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def complaint(self) -> str:
        """The first line of the log that sounds like one, or else the last."""
        lines = self._log().strip().splitlines()
        return next(filter(COMPLAINT.search, lines), lines[-1] if lines else "it ended without a word").strip()

    def unusable(self, cause: str) -> SourceError:
        return SourceError(f"{self.path}: cannot be run here ({cause}). Give a llama.cpp that works on this machine.")


def kill(child: "subprocess.Popen[bytes]") -> None:
    """With whatever it has started."""
    if sys.platform != "win32" and child.returncode is None:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()


def named_gpu(name: str, gpus: Sequence[Device]) -> Device | None:
    return next((gpu for gpu in gpus if name.lower() in ("gpu", gpu.name.lower())), None)


def weights_reached_a_gpu(log: str) -> bool:
    """A buffer need not have its device's name, so any but the host's counts."""
    return not all(map(HOST_MEMORY.search, WEIGHTS_PLACED.findall(log)))
