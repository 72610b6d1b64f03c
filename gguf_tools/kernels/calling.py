"""Calls compiled kernels from Python."""

import ctypes
import json
import struct
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.ctypeslib import as_ctypes_type

from gguf_tools.kernels.cache import remembered
from gguf_tools.kernels.machine import load

CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400  # numpy's flags
FLAGS = CONTIGUOUS | ALIGNED | WRITEABLE
Results = ctypes.c_char * 128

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
        self._calls: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = tuple(
            [
                (each.dtype, each.ndim, each.flags.num & FLAGS) if isinstance(each, np.ndarray) else type(each)
                for each in arguments
            ]
        )
        if key not in self._calls:
            with _preparing:
                if key not in self._calls:
                    self._calls[key] = self._prepare([self._kind(each) for each in key])
        return self._calls[key](*arguments)

    def _kind(self, key: Any) -> Kind:
        kind = Kind(*key) if isinstance(key, tuple) else Kind(np.dtype(key))
        if kind.dtype.kind not in "biuf" or not kind.dtype.isnative:
            raise TypeError(f"{self.name} takes numbers and arrays of them, not {key}")
        return kind

    def _prepare(self, kinds: list[Kind]) -> Callable[..., Any]:
        def build() -> bytes:
            from gguf_tools.kernels.compiler import compile_kernel

            layout, code = compile_kernel(self.source(), kinds)
            return layout.encode() + b"\n" + code

        layout, _, code = (remembered(self.name, repr(kinds), build) if self.name else build()).partition(b"\n")
        passed = [as_ctypes_type(kind.dtype) if kind.dimensions is None else ctypes.py_object for kind in kinds]
        entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, *passed)(load(code))  # which releases the GIL
        unpack = struct.Struct(layout.strip(b"()")).unpack_from
        part = slice(None) if layout.startswith(b"(") else 0

        def call(*arguments: Any) -> Any:
            results = Results()
            if entry(results, *arguments):
                raise RuntimeError(f"{self.name} raised an exception")
            return unpack(results)[part] if layout else None

        return call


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
