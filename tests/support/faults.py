"""Runs the real command on a machine that misbehaves: python -m tests.support.faults FAULT ARGUMENT..."""

import ctypes
import errno
import io
import os
import sys
import threading
import time
import types

import gguf_tools.pipeline  # noqa: F401
from gguf_tools.cli import main
from gguf_tools.output import partial

RealFile = io.FileIO
WEIGHT_BYTES = 20_000  # more than any header or scale of the test checkpoints


def before_weights_are_read(action):
    class File(RealFile):
        def readinto(self, buffer):
            if str(self.name).endswith(".safetensors") and len(buffer) > WEIGHT_BYTES:
                action(self.name)
            return super().readinto(buffer)

    io.FileIO = File


def fail(code):
    raise OSError(code, os.strerror(code))


def slow():
    before_weights_are_read(lambda _: time.sleep(0.05))


def stuck():
    before_weights_are_read(lambda _: time.sleep(600))


def read_error():
    before_weights_are_read(lambda _: fail(errno.EIO))


def shrinking_shard():
    before_weights_are_read(lambda path: os.truncate(path, 10_000))


def changing_shard():
    before_weights_are_read(lambda path: os.utime(path, ns=(0, time.time_ns() + 10**9)))


def full_disk():
    class File(RealFile):
        def write(self, data):
            return fail(errno.ENOSPC) if self.tell() > 500_000 else super().write(data)

    io.FileIO = File


def failing_sync():
    os.fsync = lambda _: fail(errno.EIO)


def short_transfers():
    class File(RealFile):
        def readinto(self, buffer):
            return super().readinto(buffer[:997])

        def write(self, data):
            return super().write(data[:1009])

    io.FileIO = File


def no_fallocate():
    def fallocate(*_):
        ctypes.set_errno(errno.EOPNOTSUPP)
        return -1

    libc = types.SimpleNamespace(fallocate64=fallocate)
    partial.ctypes = types.SimpleNamespace(**vars(ctypes) | {"CDLL": lambda *_, **__: libc})


def _granting_threads(most):
    start = threading.Thread.start

    def start_within_limit(thread):
        if threading.active_count() > most:
            raise RuntimeError("can't start new thread")
        start(thread)

    threading.Thread.start = start_within_limit


def one_more_thread():
    _granting_threads(1)


def no_more_threads():
    _granting_threads(0)


def rewritten_shard():
    def rewrite(path):
        before = os.stat(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    before_weights_are_read(rewrite)


def no_locks():
    partial.fcntl.flock = lambda *_: fail(errno.ENOLCK)


def _without_linux_calls(platform):
    for name in (
        "pread",
        "preadv",
        "pwrite",
        "pwritev",
        "posix_fadvise",
        "posix_fallocate",
        "sched_getaffinity",
        "fdatasync",
    ):
        if hasattr(os, name):
            delattr(os, name)
    partial.sys = types.SimpleNamespace(platform=platform)


def macos():
    _without_linux_calls("darwin")


def windows():
    _without_linux_calls("win32")
    del partial.fcntl

    class File(RealFile):
        def truncate(self, *_):
            raise AssertionError("there it writes zeros over the whole size")

    io.FileIO = File


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    main(sys.argv[2:])
