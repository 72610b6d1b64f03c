"""The real command, in a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "gguf_tools"]


def run(*arguments, **keywords):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, errors="replace", **keywords
    )


def assert_refused(done, *mentions):
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert done.stderr.count("error: ") == 1
    assert "Traceback" not in done.stderr
    for mention in mentions:
        assert mention in done.stderr
