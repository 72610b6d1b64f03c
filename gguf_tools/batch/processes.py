"""Workers that die alone. In a ProcessPoolExecutor one death ends all, and the caller's script is imported again."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Self

from gguf_tools.batch.jobs import JobResult
from gguf_tools.batch.task import Task, run_task
from gguf_tools.errors import CancelledError, ConversionError
from gguf_tools.progress import Watch

# Ctrl-C reaches the whole process group, but it is the parent that stops its workers.
START = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from gguf_tools.batch.processes import serve
serve()
"""
PATIENCE = 0.7  # seconds for a worker to record its work, or remove it


class Processes:
    """Each of `count` threads drives one process, which it starts when it first needs it and again if it dies."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "gguf-tools")
        self._own = threading.local()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for worker in self._workers:
            _close(worker.stdin)
        for worker in self._workers:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(PATIENCE)
            worker.kill()
            worker.wait()
        self._threads.shutdown()
        for worker in self._workers:
            _close(worker.stdout)

    def submit(self, task: Task, watch: Watch) -> Future[list[JobResult]]:
        try:
            return self._threads.submit(self._run, task, watch)
        except RuntimeError:
            raise ConversionError("The batch: may start no more threads. Raise the limit, or use fewer jobs.") from None

    def _run(self, task: Task, watch: Watch) -> list[JobResult]:
        worker = self._worker()
        assert worker.stdin
        assert worker.stdout
        try:
            _send(worker.stdin, task)
            while not isinstance(message := pickle.load(worker.stdout), list):
                watch.tick(*message)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            _close(worker.stdin)
            code = worker.wait()
            _close(worker.stdout)
            fate = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            raise ConversionError(
                f"{task.jobs[0].source}: its worker {fate}. If memory ran out, use fewer jobs at once; then run again.",
                code="worker_lost",
            ) from None
        return message

    def _worker(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise CancelledError
            worker: subprocess.Popen[bytes] | None = getattr(self._own, "worker", None)
            if worker is None or worker.poll() is not None:
                command = [sys.executable, "-c", START, *sys.path]
                worker = self._own.worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                self._workers.append(worker)
            return worker


def serve() -> None:
    """A worker's life. It cancels its job and ends when its input does: so also when its parent is killed."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that a library prints may get among the answers
    tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
    cancel = threading.Event()

    def stop(*_: object) -> None:
        cancel.set()
        tasks.put(None)

    def listen() -> None:
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    tasks.put(pickle.load(sys.stdin.buffer))
        finally:
            stop()

    for name in "SIGTERM", "SIGHUP":
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), stop)
    threading.Thread(target=listen, daemon=True).start()
    with suppress(OSError):
        while (task := tasks.get()) and not cancel.is_set():
            result = run_task(task, Watch(lambda *progress: _send(answers, progress), cancel))
            if not cancel.is_set():
                _send(answers, result)
    os._exit(int(task is not None))  # a thread may still be reading, or compiling a kernel


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _close(pipe: IO[bytes] | None) -> None:
    with suppress(OSError):
        if pipe:
            pipe.close()
