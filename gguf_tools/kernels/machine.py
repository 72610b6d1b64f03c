"""The processor that kernels are compiled for, and the loading of their code. It takes llvmlite, but not numba."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding as llvm

ENTRY = "gguf_tools_kernel"
# All that compiled code uses of Python. LLVM's names are common to the process, so the exception has one of ours.
IMPORTS = ("PyArg_ParseTuple", "Py_BuildValue", "PyEval_SaveThread", "PyEval_RestoreThread", "PyErr_SetString")
EXCEPTION = "gguf_tools_exception"

_engines: list[Any] = []  # each owns the memory of a kernel's code


@cache
def _processor() -> tuple[str, str]:
    """Its name and features. numba's variables choose another."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot tell on every system
            features = ""
    return name or llvm.get_host_cpu_name(), features


def description() -> str:
    return " ".join((llvmlite.__version__, llvm.get_process_triple(), *_processor()))


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")  # what LLVM's loader can handle
    return target.create_target_machine(*_processor(), opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


def load(code: bytes) -> Callable[[tuple[Any, ...]], Any]:
    """An object file's entry."""
    llvm.add_symbol(EXCEPTION, id(RuntimeError))
    for name in IMPORTS:
        llvm.add_symbol(name, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name)))
    empty = llvm.parse_assembly("")
    empty.triple = llvm.get_process_triple()
    engine = llvm.create_mcjit_compiler(empty, target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(engine.get_function_address(ENTRY))
