"""A target of numba's that only translates to LLVM's language.

For the CPU, numba loads all that it knows of Python and numpy, and optimizes and emits each helper, down to `min`, by
itself and again in every caller. That is most of the time of compiling. A program's own use of numba is not affected.
"""

from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from numba.core import codegen, compiler, cpu, dispatcher, registry, target_extension, typing
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.compiler_machinery import PassManager
from numba.core.typing import mathdecl

TARGET = "gguf_tools"
# What kernels may use: numbers, ranges, tuples, and the items and slices of arrays.
LANGUAGE = ("builtins", "iterators", "numbers", "rangeobj", "slicing", "tupleobj")
OPTIONS = {"nopython": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

PASSES = (
    *(untyped.TranslateByteCode, untyped.FixupArgs, untyped.IRProcessing, untyped.ReconstructSSA),
    *(typed.NopythonTypeInference, typed.PreLowerStripPhis, typed.NativeLowering, typed.NoPythonBackend),
)


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = PassManager(TARGET)
        manager._ENFORCING = False  # would analyse the function again after each pass
        for each in PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class _Typing(typing.Context):  # type: ignore[misc]
    known: dict[tuple[Any, ...], Any]

    def load_additional_registries(self) -> None:
        """Without numpy's, whose arithmetic of arrays would be tried on every operation."""
        self.install_registry(mathdecl.registry)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Inference asks about every operation again and again, until no type changes."""
        key = function, *arguments, *dict(keywords).items()
        if key not in self.known:
            self.known[key] = super().resolve_function_type(function, arguments, keywords)
        return self.known[key]


class _Library(codegen.CPUCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, _module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Context(cpu.CPUContext):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._internal_codegen._library_class = _Library
        self.get_abi_sizeof = cache(super().get_abi_sizeof)  # each asks LLVM to parse a module

    def load_additional_registries(self) -> None:
        for name in *(f"cpython.{name}" for name in LANGUAGE), "np.arrayobj":
            import_module(f"numba.{name}")
        self.install_registry(import_module("numba.cpython.mathimpl").registry)

    def post_lowering(self, _module: Any, _library: Any) -> None:
        """Would link numba's allocator."""

    def get_executable(self, _library: Any, description: Any, _environment: Any) -> Any:
        return description  # it serves only as a key


class _Description(registry.CPUTarget):  # type: ignore[misc]
    @cached_property
    def _toplevel_target_context(self) -> _Context:
        return _Context(self.typing_context, TARGET)

    @cached_property
    def _toplevel_typing_context(self) -> _Typing:
        return _Typing()


class _Dispatcher(dispatcher.Dispatcher):
    targetdescr = _Description(TARGET)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


class _Target(target_extension.CPU):  # type: ignore[misc]
    pass


def _jit(**options: Any) -> Callable[[Callable[..., Any]], _Dispatcher]:
    return lambda function: _Dispatcher(function, {}, options | OPTIONS, pipeline_class=_Compiler)


target_extension.target_registry[TARGET] = _Target
target_extension.dispatcher_registry[_Target] = _Dispatcher
target_extension.jit_registry[_Target] = _jit


def translate(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """numba's result, whose library holds the function and all that it calls."""
    _Dispatcher.targetdescr.typing_context.known = {}  # typing for another target may have replaced what they lead to
    with target_extension.target_override(TARGET):
        translator = _jit(error_model="numpy", forceinline=True)(function)
        translator.compile(kinds)
    return translator.overloads[kinds]
