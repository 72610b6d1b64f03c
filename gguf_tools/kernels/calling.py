"""Calls compiled kernels from Python."""

import json
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gguf_tools.collector import no_collections
from gguf_tools.kernels.cache import remembered
from gguf_tools.kernels.machine import load

CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400  # numpy's flags
FLAGS = CONTIGUOUS | ALIGNED | WRITEABLE

_preparing = threading.Lock()


class Kind(NamedTuple):
    """Of an argument. A kernel is compiled for each combination."""

    dtype: np.dtype[Any]
    dimensions: int | None = None  # of an array
    flags: int = 0


class Kernel:
    def __init__(self, name: str | None, source: Callable[[], Callable[..., Any]]) -> None:
        """Without a name, it is not cached."""
        self.name, self.source = name, source
        self._entries: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = tuple(
            [
                (each.dtype, each.ndim, each.flags.num & FLAGS) if isinstance(each, ndarray) else type(each)
                for each in arguments
            ]
        )
        if (entry := self._entries.get(key)) is None:
            with _preparing:
                entry = self._entries[key] = self._entries.get(key) or self._prepare(list(map(self._kind, key)))
        return entry(arguments)

    def _kind(self, key: Any) -> Kind:
        kind = Kind(*key) if isinstance(key, tuple) else Kind(np.dtype(key))
        if kind.dtype.kind not in "biuf" or not kind.dtype.isnative:
            raise TypeError(f"{self.name} takes numbers and arrays of them, not {key}")
        return kind

    def _prepare(self, kinds: list[Kind]) -> Callable[..., Any]:
        @no_collections()
        def build() -> bytes:
            from gguf_tools.kernels.compiler import compile_kernel

            return compile_kernel(self.source(), kinds)

        return load(remembered(self.name, repr(kinds), build) if self.name else build())


class StandIn:
    """For a module of kernels that is not imported. It has the module's kernels and its constant numbers."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def real() -> Any:
            return getattr(import_module(self._module), name)

        path = f"{self._module}.{name}"
        if name.isupper():
            return vars(self).setdefault(name, json.loads(remembered(path, "", lambda: json.dumps(real()).encode())))
        return vars(self).setdefault(name, Kernel(path, lambda: real().source()))
