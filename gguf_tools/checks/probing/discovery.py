"""From the user's word for a runtime to a way of running it."""

import importlib.util
import os
from pathlib import Path

from gguf_tools.checks.probing.library import Library
from gguf_tools.checks.probing.runtime import Runtime
from gguf_tools.checks.probing.tools import RESULTS, Tools
from gguf_tools.errors import OptionError, SourceError
from gguf_tools.options import PathLike
from gguf_tools.progress import Watch

PACKAGE = "llama-cpp-python"
# The folder itself, a prefix, a source tree, llama-cpp-python or its environment, and the prefix of a bin folder.
PLACES = (
    *("", "lib/", "lib64/", "bin/", "build/bin/", "build/bin/Release/"),
    *("llama_cpp/lib/", "lib/python*/site-packages/llama_cpp/lib/", "Lib/site-packages/llama_cpp/lib/"),
    *("../lib/", "../lib64/"),
)
FILES: dict[str, type[Runtime]] = {
    **dict.fromkeys(("libllama.so", "libllama.so.*", "libllama.dylib", "libllama.*.dylib", "llama.dll"), Library),
    **dict.fromkeys((RESULTS, f"{RESULTS}.exe"), Tools),
}
WAY_OUT = f"Give the folder of llama.cpp's binaries, with libllama or {RESULTS} in it, or the word {PACKAGE}."


def find_runtime(name: PathLike, watch: Watch, timeout: float | None = None) -> Runtime:
    """`name` is a folder, a file in that folder, or llama-cpp-python for the one that is installed beside us."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise OptionError(f"--timeout: {timeout!r} is no time to wait. Give a number of seconds above 0.")
    try:
        path = _installed_package() if name in (PACKAGE, "llama_cpp") else Path(name)
        if not path.exists():
            raise SourceError(f"{path}: does not exist. {WAY_OUT}")
        folder = path.absolute() if path.is_dir() else path.resolve().parent
        for place in PLACES:
            for pattern, kind in FILES.items():
                if found := sorted(folder.glob(place + pattern)):
                    return kind(found[0], watch, timeout)
    except (OSError, ValueError) as error:
        raise SourceError(f"{name}: cannot be read ({error}). {WAY_OUT}") from error
    raise SourceError(f"{path}: holds no llama.cpp that can be measured. {WAY_OUT}")


def _installed_package() -> Path:
    """Where it would load its library from. It is not imported."""
    if elsewhere := os.environ.get("LLAMA_CPP_LIB_PATH"):
        return Path(elsewhere)
    package = importlib.util.find_spec("llama_cpp")
    if package is None or package.origin is None:
        raise SourceError(
            f"{PACKAGE}: is not installed in this Python. Give the folder of the environment that has it."
        )
    return Path(package.origin).parent
