"""From the user's word for a llama.cpp on this machine to one of its files."""

import importlib.util
import os
from collections.abc import Collection
from pathlib import Path

from gguf_tools.errors import SourceError
from gguf_tools.options import PathLike

PACKAGE = "llama-cpp-python"
# The folder itself, a prefix, a source tree, llama-cpp-python or its environment, and the prefix of a bin folder.
PLACES = (
    *("", "lib/", "lib64/", "bin/", "build/bin/", "build/bin/Release/"),
    *("llama_cpp/lib/", "lib/python*/site-packages/llama_cpp/lib/", "Lib/site-packages/llama_cpp/lib/"),
    *("../lib/", "../lib64/"),
)


def library_names(stem: str) -> tuple[str, ...]:
    """Patterns for a shared library's file, on each system."""
    return f"lib{stem}.so", f"lib{stem}.so.*", f"lib{stem}.dylib", f"lib{stem}.*.dylib", f"{stem}.dll"


def find_file(name: PathLike, patterns: Collection[str], wanted: str, way_out: str) -> Path:
    """`name` is a folder, a file in that folder, or llama-cpp-python for the one that is installed beside us."""
    try:
        path = installed_package() if name in (PACKAGE, "llama_cpp") else Path(name)
        if path is None:
            raise SourceError(
                f"{PACKAGE}: is not installed in this Python. Give the folder of the environment that has it."
            )
        if not path.exists():
            raise SourceError(f"{path}: does not exist. {way_out}")
        folder = path.absolute() if path.is_dir() else path.resolve().parent
        for place in PLACES:
            for pattern in patterns:
                if found := sorted(folder.glob(place + pattern)):
                    return found[0]
    except (OSError, ValueError) as error:
        raise SourceError(f"{name}: cannot be read ({error}). {way_out}") from error
    raise SourceError(f"{path}: holds no {wanted}. {way_out}")


def installed_package() -> Path | None:
    """Where it would load its library from. It is not imported."""
    if elsewhere := os.environ.get("LLAMA_CPP_LIB_PATH"):
        return Path(elsewhere)
    package = importlib.util.find_spec("llama_cpp")
    return Path(package.origin).parent if package and package.origin else None
