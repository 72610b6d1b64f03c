"""Compiles a kernel to an object file that needs neither numba nor Python to run."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.np.numpy_support import as_dtype

from gguf_tools.kernels.calling import ALIGNED, CONTIGUOUS, WRITEABLE, Kind, Results
from gguf_tools.kernels.machine import ENTRY, target_machine
from gguf_tools.kernels.target import translate

BYTES, SIZES = cgutils.voidptr_t, cgutils.intp_t.as_pointer()
# numpy's C struct, which is part of its ABI: Python's header, the data, the dimensions, the shape and the strides.
ARRAY = ir.LiteralStructType([ir.ArrayType(ir.IntType(8), object.__basicsize__), BYTES, ir.IntType(32), SIZES, SIZES])


def compile_kernel(function: Callable[..., Any], kinds: Sequence[Kind]) -> tuple[str, bytes]:
    """The layout of its results in `struct`'s letters, within brackets if they are a tuple, and the object file."""
    with global_compiler_lock:
        result = translate(function, tuple(map(_numba_type, kinds)))
        module = llvm.parse_assembly(str(_entry(result)))
        module.link_in(result.library._get_module_for_linking())
        machine = target_machine()
        _optimize(module, machine)
        # LLVM would end the process on loading a call to a function that is not there.
        if calls := [each.name for each in module.functions if each.is_declaration and each.name[:5] != "llvm."]:
            raise TypeError(f"{function.__name__} calls {', '.join(calls)}, which a kernel cannot")
        return _layout(result.signature.return_type), machine.emit_object(module)


def _numba_type(kind: Kind) -> Any:
    item = from_dtype(kind.dtype)
    if kind.dimensions is None:
        return item
    order = "C" if kind.flags & CONTIGUOUS else "A"
    return types.Array(item, kind.dimensions, order, not kind.flags & WRITEABLE, aligned=bool(kind.flags & ALIGNED))


def _numbers(returned: Any) -> list[Any]:
    return [] if returned == types.none else list(returned) if isinstance(returned, types.BaseTuple) else [returned]


def _layout(returned: Any) -> str:
    letters = "".join(np.dtype(as_dtype(types.unliteral(number))).char for number in _numbers(returned))
    assert struct.calcsize(letters) <= ctypes.sizeof(Results)
    return f"({letters})" if isinstance(returned, types.BaseTuple) else letters


def _entry(result: Any) -> Any:
    """`int entry(void *results, ...)`, with each array as its Python object. It returns 0 unless the kernel raises."""
    context, returned, kinds = result.target_context, result.signature.return_type, result.signature.args
    module = context.create_module(ENTRY)
    passed = [ARRAY.as_pointer() if isinstance(kind, types.Array) else context.get_data_type(kind) for kind in kinds]
    entry = ir.Function(module, ir.FunctionType(ir.IntType(32), [BYTES, *passed]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    values = [
        _array(context, builder, kind, value)
        if isinstance(kind, types.Array)
        else context.data_model_manager[kind].from_data(builder, value)
        for kind, value in zip(kinds, entry.args[1:], strict=True)
    ]
    kernel = context.declare_function(module, result.fndesc)
    status, value = context.call_conv.call_function(builder, kernel, returned, kinds, values)
    if numbers := _numbers(returned):
        items = cgutils.unpack_tuple(builder, value) if isinstance(returned, types.BaseTuple) else [value]
        data = [context.get_value_as_data(builder, *each) for each in zip(numbers, items, strict=True)]
        packed = cgutils.pack_struct(builder, data)
        builder.store(packed, builder.bitcast(entry.args[0], packed.type.as_pointer()), align=1)
    builder.ret(builder.zext(status.is_error, ir.IntType(32)))
    return module


def _array(context: Any, builder: Any, kind: Any, source: Any) -> Any:
    data, shape, strides = (builder.load(cgutils.gep_inbounds(builder, source, 0, field)) for field in (1, 3, 4))
    shape, strides = (
        [builder.load(cgutils.gep(builder, sizes, axis)) for axis in range(kind.ndim)] for sizes in (shape, strides)
    )
    array = context.make_array(kind)(context, builder)
    item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    items = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=items, shape=shape, strides=strides, itemsize=item_bytes, meminfo=None)
    return array._getvalue()


def _optimize(module: Any, machine: Any) -> None:
    for each in *module.functions, *module.global_variables:
        if not each.is_declaration and each.name != ENTRY:
            each.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
