"""Kills conversions at seeded points, and lets others resume: python -m tests.support.kills SOURCE FOLDER KILLS

Half of the kills are power cuts, which also spoil every byte that was not synced. It prints what came of each series.
"""

import hashlib
import io
import json
import os
import random
import signal
import sys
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


def main(source, home, kills):
    chunks.CHUNK_BYTES, progress.TICK, resumable.LEAST_SECONDS, resumable.AT_RISK = 30_000, 0.001, 0, 0
    rng, series, wholes = random.Random(0), [], {}
    while kills > 0:
        kind, folder = rng.choice(list(KINDS)), Path(home, str(len(series)))
        folder.mkdir()

        def convert(folder=folder, kind=kind, **more):
            return gguf_tools.convert(source, folder, threads=2, **KINDS[kind], **more)

        if kind not in wholes:
            (clean := Path(home, kind)).mkdir()
            wholes[kind] = convert(clean, sync=False), digests(clean)
        loadable = []
        for _ in range(rng.randint(2, 8)):
            step, cuts_power = rng.randrange(150), rng.random() < 0.5
            if not (child := os.fork()):
                die_at(step, cuts_power)
                convert(resume=True)
                os._exit(0)
            if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0:
                break
            assert code == -signal.SIGKILL
            kills -= 1
            for path in (path for path in folder.iterdir() if path.read_bytes().startswith(b"GGUF")):
                loadable.append(hashlib.sha256(path.read_bytes()).hexdigest() in wholes[kind][1].values())
            if rng.random() < 0.2:
                spoil_record(folder, rng)
        report, (whole, right) = convert(resume=True, sync=False), wholes[kind]
        series.append(
            {
                "kind": kind,
                "is_right": digests(folder) == right and report.tensors == whole.tensors,
                "only_whole_files_load": all(loadable),
                "resumed": report.resumed,
                "notes": report.warnings,
            }
        )
    print(json.dumps(series))


if __name__ == "__main__":
    main(*sys.argv[1:3], int(sys.argv[3]))
