"""Whole processes, timed in turn. This process stays small, because a child's peak memory starts from its parent's."""

import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

OURS = [sys.executable, "-m", "gguf_tools"]


@dataclass
class Contender:
    commands: list[list[object]]  # run one after another
    runs: int
    environment: dict[str, str] = field(default_factory=dict)
    before: object = None  # called before each run
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)

    def run(self):
        if self.before:
            self.before()
        seconds, cpu_seconds, megabytes = zip(*(_run(each, self.environment) for each in self.commands), strict=True)
        self.seconds.append(sum(seconds))
        self.cpu_seconds.append(sum(cpu_seconds))
        self.megabytes.append(max(megabytes))

    def result(self):
        low, median, high = min(self.seconds), statistics.median(self.seconds), max(self.seconds)
        times = {"median": median, "low": low, "high": high, "cpu": statistics.median(self.cpu_seconds)}
        return {"runs": len(self.seconds), **times, "megabytes": max(self.megabytes)}


def race(contenders, outputs):
    """Interleaved, so that a machine whose speed drifts treats them alike. `outputs` is emptied before each run."""
    os.sync()
    for turn in range(max(contender.runs for contender in contenders.values())):
        for contender in contenders.values():
            if turn < contender.runs:
                empty(outputs)
                contender.run()
    empty(outputs)
    return {name: contender.result() for name, contender in contenders.items() if contender.seconds}


def empty(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def evict(folder):
    """Takes a folder's files out of the page cache."""
    for path in Path(folder).iterdir():
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def elsewhere(function, *arguments, **keywords):
    """Calls `module.function` of this package in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, arguments, keywords).result()


def _call(function, arguments, keywords):
    module, name = function.split(".")
    return getattr(import_module(f"benchmarking.{module}"), name)(*arguments, **keywords)


def _run(command, environment):
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = status
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:].decode(errors='replace')}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
