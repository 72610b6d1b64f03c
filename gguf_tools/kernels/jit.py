"""How kernels are compiled, and the few machine operations that numba does not offer.

LLVM vectorizes simple loops over flat arrays that count from zero, so kernels are written that way. numba widens
integer arithmetic to 64 bits; the casts in the kernels narrow it again, which keeps the vectors dense.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from gguf_tools.kernels.calling import Kernel

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles on first call. The cache knows only what has a name in this package's files."""
    is_known = function.__module__.startswith(f"{__package__}.") and function.__qualname__.isidentifier()
    return cast(Function, Kernel(f"{function.__module__}.{function.__name__}" if is_known else None, lambda: function))


def kernel_as_written(function: Function) -> Function:
    """For one whose loops gain nothing from LLVM's vectorizing and unrolling, which take half of its time."""
    vars(function)["is_as_written"] = True
    return kernel(function)


def inlined(function: Function) -> Function:
    """A helper of kernels."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def _reinterpretation(source: Any, result: Any) -> Any:
    def typer(_context: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(result))

        return result(source), emit

    return intrinsic(typer)


bits_of = _reinterpretation(types.float32, types.uint32)
float_of = _reinterpretation(types.uint32, types.float32)


def _store_word(_context: Any, array: Any, _offset: Any, _word: Any) -> Any:
    """Stores eight bytes at any offset of a byte array: ggml's blocks are not aligned."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())
        builder.store(arguments[2], address, align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.uint64), emit


store_word = intrinsic(_store_word)
