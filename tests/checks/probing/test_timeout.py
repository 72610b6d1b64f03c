"""A runtime that hangs is stopped, with whatever it has started."""

import os
import signal

import psutil
import pytest

import gguf_tools
from gguf_tools.checks.probing import find_runtime
from gguf_tools.progress import Watch
from tests.support.command import assert_refused, run
from tests.support.corpus import LLAMA
from tests.support.runtimes import need


@pytest.mark.parametrize("command", ["probe", "verify"])
def test_a_program_that_hangs_behind_a_wrapper(command, tmp_path, out):
    program, held = tmp_path / "llama-results", tmp_path / "held"
    program.write_text(f"#!/bin/sh\nexec 3>'{held}'\nsleep 600 &\nwait\n")
    program.chmod(0o755)
    os.mkfifo(held)
    gguf_tools.convert(LLAMA, out, sync=False)
    arguments = [tmp_path] if command == "probe" else [LLAMA, out, "--runtime", tmp_path]
    with open(os.open(held, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert_refused(run(command, *arguments, "--timeout", 1), "no answer in 1 s", "--timeout")
        assert pipe.read() == b""  # None while any process still has the other end


def test_a_library_that_hangs(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    with find_runtime(need("0.3.38").home, Watch()) as runtime:
        runtime.run(out, "a")
        child = runtime._child
        child.send_signal(signal.SIGSTOP)
        runtime.timeout = 0.2
        with pytest.raises(gguf_tools.SourceError, match="no answer"):
            runtime.run(out, "a")
    assert not psutil.pid_exists(child.pid)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "long"])
def test_what_is_no_timeout_is_refused(timeout, tmp_path):
    with pytest.raises(gguf_tools.OptionError, match="--timeout"):
        find_runtime(tmp_path, Watch(), timeout)
