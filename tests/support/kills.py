"""Kills conversions at seeded points, and lets others resume: python -m tests.support.kills SOURCE FOLDER KILLS

Half of the kills are power cuts, which also spoil every byte that was not synced. It prints what came of each run.
"""

import hashlib
import io
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import threading
from pathlib import Path

import gguf_tools
from gguf_tools import progress
from gguf_tools.output import chunks, resumable

KINDS = {
    "single": {"outtype": "q8_0", "target": "portable"},
    "split": {"split_max_tensors": 12},
    "several": {"outtype": ["q8_0", "f16"], "dequantize": True, "split_max_tensors": 12},
}
WHOLES = {}  # what an unbroken run of each kind reports and writes
RealFile = io.FileIO


def die_at(step, cuts_power):
    """Steps are writes, syncs and renames. The fatal write is torn."""
    unsynced, lock, steps = {}, threading.RLock(), iter(range(step))

    def survive(last_act=lambda: None):
        if next(steps, None) is None:
            last_act()
            for file, spans in unsynced.values() if cuts_power else ():
                for offset, size in spans:
                    os.pwrite(file, b"\xee" * size, offset)
            os.kill(os.getpid(), signal.SIGKILL)

    class File(RealFile):
        def write(self, data):
            with lock:
                survive(lambda: RealFile.write(self, data[: len(data) // 2]))
                if (inode := os.fstat(self.fileno()).st_ino) not in unsynced:
                    unsynced[inode] = os.dup(self.fileno()), []
                unsynced[inode][1].append((self.tell(), len(data)))
                return super().write(data)

    def fsync(descriptor):
        with lock:
            survive()
            unsynced.pop(os.fstat(descriptor).st_ino, None)

    def replace(old, new, replace=os.replace):
        with lock:
            survive()
            replace(old, new)

    io.FileIO, os.fsync, os.replace = File, fsync, replace


def spoil_record(folder, rng):
    for path in folder.glob(".*.record.partial"):
        data = bytearray(path.read_bytes())
        place = rng.randrange(len(data) or 1)
        path.write_bytes(rng.choice([data[:place], data[:place] + b"7" + data[place + 1 :], bytes(len(data))]))


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def run_until_killed(convert, step, cuts_power):
    """What `convert` returns, or None if it did not live to."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        die_at(step, cuts_power)
        os.write(writing, json.dumps(convert()).encode())
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (0 if answer else -signal.SIGKILL)
    return json.loads(answer or "null")


def series(source, home, kind, rng):
    """Runs until one ends. Yields what each leaves, and lastly what that one found."""
    if not (clean := home / kind).exists():
        clean.mkdir()
        WHOLES[kind] = gguf_tools.convert(source, clean, sync=False, **KINDS[kind]).tensors, digests(clean)
    (tensors, right), folder = WHOLES[kind], Path(tempfile.mkdtemp(dir=home))

    def convert():
        report = gguf_tools.convert(source, folder, threads=2, resume=True, **KINDS[kind])
        is_right = digests(folder) == right and report.tensors == tensors
        return {"kind": kind, "is_right": is_right, "resumed": report.resumed, "notes": report.warnings}

    for patience in itertools.count(50, 10):  # so that a series ends however little each run saves
        if found := run_until_killed(convert, rng.randrange(patience), rng.random() < 0.5):
            yield found
            return
        loadable = (each for name, each in digests(folder).items() if (folder / name).read_bytes().startswith(b"GGUF"))
        yield {"is_right": set(loadable) <= set(right.values()), "was_killed": True}
        if rng.random() < 0.15:
            spoil_record(folder, rng)


def main(source, home, kills):
    chunks.CHUNK_BYTES, progress.TICK, resumable.LEAST_SECONDS, resumable.AT_RISK = 100_000, 0.001, 0, 0
    rng, kinds, runs = random.Random(0), itertools.cycle(KINDS), []
    while sum("was_killed" in run for run in runs) < kills or len(WHOLES) < len(KINDS):
        runs += series(source, Path(home), next(kinds), rng)
    print(json.dumps(runs))


if __name__ == "__main__":
    main(*sys.argv[1:3], int(sys.argv[3]))
