"""From the user's word for a runtime to a way of running it."""

from gguf_tools.checks.probing.library import Library
from gguf_tools.checks.probing.runtime import Runtime
from gguf_tools.checks.probing.tools import RESULTS, Tools
from gguf_tools.errors import OptionError
from gguf_tools.options import PathLike
from gguf_tools.progress import Watch
from gguf_tools.targets.installed import PACKAGE, find_file, library_names

TOOLS = RESULTS, f"{RESULTS}.exe"
WAY_OUT = f"Give the folder of llama.cpp's binaries, with libllama or {RESULTS} in it, or the word {PACKAGE}."


def find_runtime(name: PathLike, watch: Watch, timeout: float | None = None) -> Runtime:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise OptionError(f"--timeout: {timeout!r} is no time to wait. Give a number of seconds above 0.")
    path = find_file(name, (*library_names("llama"), *TOOLS), "llama.cpp that can be measured", WAY_OUT)
    return (Tools if path.name in TOOLS else Library)(path, watch, timeout)
