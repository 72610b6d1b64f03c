"""A runtime that is a shared libllama. One child process runs model after model, and is replaced if it aborts."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gguf_tools.checks.probing.runtime import CONTEXT, CPU, Answer, Device, Node, RefusedError, Runtime, kill
from gguf_tools.storage import Array

SCRIPT = Path(__file__).with_name("library_child.py")


class Library(Runtime):
    _child: "subprocess.Popen[bytes] | None" = None

    def __exit__(self, *_: object) -> None:
        self._stop()
        super().__exit__()

    def gpus(self) -> list[Device]:
        self._start_child()
        return self._gpus

    def run(
        self, model: Path, prompt: str, texts: Sequence[str] = (), threads: int = 1, device: Device = CPU
    ) -> Answer:
        answer = self._ask(model, prompt, threads, device, texts=texts)
        return Answer(np.fromfile(self.folder / "logits", np.float32).reshape(answer["tokens"], -1), answer["ids"])

    def trace(self, model: Path, prompt: str, threads: int, device: Device, pattern: str) -> list[Node] | None:
        nodes = self._ask(model, prompt, threads, device, trace=pattern)["nodes"]
        return None if nodes is None else [Node(*node) for node in nodes]

    def see(self, model: Path, projector: Path, side: int, count: int) -> Array:
        return np.array(
            self._request(CPU, {"model": str(model), "projector": str(projector), "side": side, "count": count})
        )

    def _ask(self, model: Path, prompt: str, threads: int, device: Device, **more: object) -> Any:
        request = {"model": str(model.absolute()), "prompt": prompt, "context": CONTEXT, "threads": threads}
        return self._request(device, request | more | {"gpu": None if device == CPU else device.name})

    def _request(self, device: Device, request: dict[str, object]) -> Any:
        self._start_child()
        self.clear_log()
        line = self._exchange(json.dumps(request).encode() + b"\n")
        answer = json.loads(line) if line else None
        if answer is None:
            raise RefusedError(self.complaint())
        self.check_used(device)
        return answer

    def _start_child(self) -> None:
        if self._child is None:
            self._child = self.start([sys.executable, "-I", "-S", SCRIPT, self.path], subprocess.PIPE)
            if not (greeting := self._exchange(b"")):
                raise self.unusable(self.complaint())
            self._gpus = [Device(*gpu) for gpu in json.loads(greeting)]

    def _exchange(self, request: bytes) -> bytes:
        """The child's next line, or nothing if it has ended."""
        child = self._child
        assert child
        assert child.stdin
        assert child.stdout
        with suppress(OSError):
            child.stdin.write(request)
            child.stdin.flush()
        if not (line := self.wait_for(child, child.stdout.readline)):
            self._stop()
        return line

    def _stop(self) -> None:
        if self._child:
            with suppress(OSError), self._child:
                kill(self._child)
        self._child = None
