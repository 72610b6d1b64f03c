"""Compiles a kernel to an object file that runs without numba."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from gguf_tools.kernels.calling import ALIGNED, CONTIGUOUS, WRITEABLE, Kind
from gguf_tools.kernels.machine import ENTRY, EXCEPTION, IMPORTS, target_machine
from gguf_tools.kernels.target import translate

BYTES, SIZES = cgutils.voidptr_t, cgutils.intp_t.as_pointer()
# numpy's C struct, which is part of its ABI: Python's header, the data, the dimensions, the shape and the strides.
ARRAY = ir.LiteralStructType([ir.ArrayType(ir.IntType(8), object.__basicsize__), BYTES, ir.IntType(32), SIZES, SIZES])
# The passes for a kernel that stays as written.
TIDYING = (
    *("always_inliner", "global_dead_code_eliminate", "sroa", "simplify_cfg", "instruction_combine"),
    *("sroa", "simplify_cfg", "loop_rotate", "instruction_combine", "simplify_cfg"),
)


def compile_kernel(function: Callable[..., Any], kinds: Sequence[Kind]) -> bytes:
    with global_compiler_lock:
        result = translate(function, tuple(map(_numba_type, kinds)))
        with result.target_context.push_code_library(result.library):
            module = llvm.parse_assembly(str(_entry(result)))
        module.link_in(result.library._get_module_for_linking())
        machine = target_machine()
        _optimize(module, machine, getattr(function, "is_as_written", False))
        # LLVM would end the process on loading a call to a function that is not there.
        declared = (each.name for each in module.functions if each.is_declaration)
        if calls := [name for name in declared if not name.startswith(("llvm.", *IMPORTS))]:
            raise TypeError(f"{function.__name__} calls {', '.join(calls)}, which a kernel cannot")
        return bytes(machine.emit_object(module))


def _numba_type(kind: Kind) -> Any:
    item = from_dtype(kind.dtype)
    if kind.dimensions is None:
        return item
    order = "C" if kind.flags & CONTIGUOUS else "A"
    return types.Array(item, kind.dimensions, order, not kind.flags & WRITEABLE, aligned=bool(kind.flags & ALIGNED))


def _entry(result: Any) -> Any:
    """From a tuple of Python objects to the result as one. The kernel runs without the GIL."""
    context, returned, kinds = result.target_context, result.signature.return_type, result.signature.args
    module = context.create_module(ENTRY)
    entry = ir.Function(module, ir.FunctionType(BYTES, [BYTES]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    python = context.get_python_api(builder)
    values = _unpack(context, builder, kinds, entry.args[0])
    kernel, thread = context.declare_function(module, result.fndesc), python.save_thread()
    status, value = context.call_conv.call_function(builder, kernel, returned, kinds, values)
    python.restore_thread(thread)
    with builder.if_then(status.is_error):
        python.err_set_string(EXCEPTION, f"{result.fndesc.qualname} raised an exception")
        builder.ret(BYTES(None))
    builder.ret(_pack(context, builder, returned, value))
    return module


def _passed_as(kind: Any) -> tuple[str, Any]:
    """Python's letter for it, and the type that the letter stands for."""
    if isinstance(kind, types.Array):
        return "O", types.voidptr
    return ("d", types.float64) if isinstance(kind, types.Float) else ("L", types.int64)


def _unpack(context: Any, builder: Any, kinds: Sequence[Any], arguments: Any) -> list[Any]:
    passed = [("p", types.int32) if kind == types.boolean else _passed_as(kind) for kind in kinds]
    letters = context.insert_const_string(builder.module, "".join(letter for letter, _ in passed))
    slots = [cgutils.alloca_once(builder, context.get_value_type(wide)) for _, wide in passed]
    parse = ir.Function(builder.module, ir.FunctionType(ir.IntType(32), [BYTES] * 2, True), "PyArg_ParseTuple")
    with builder.if_then(cgutils.is_null(builder, builder.call(parse, [arguments, letters, *slots]))):
        builder.ret(BYTES(None))
    return [
        _array(context, builder, kind, value) if letter == "O" else context.cast(builder, value, wide, kind)
        for kind, (letter, wide), value in zip(kinds, passed, map(builder.load, slots), strict=True)
    ]


def _pack(context: Any, builder: Any, returned: Any, value: Any) -> Any:
    is_tuple = isinstance(returned, types.BaseTuple)
    kinds = list(returned) if is_tuple else [] if returned == types.none else [returned]
    letters, numbers = "", []
    for kind, number in zip(kinds, cgutils.unpack_tuple(builder, value) if is_tuple else [value], strict=False):
        letter, wide = ("K", kind) if kind == types.uint64 else _passed_as(kind)
        letters += letter
        numbers.append(context.cast(builder, number, kind, wide))
    build = ir.Function(builder.module, ir.FunctionType(BYTES, [BYTES], True), "Py_BuildValue")
    layout = context.insert_const_string(builder.module, f"({letters})" if is_tuple else letters)
    return builder.call(build, [layout, *numbers])


def _array(context: Any, builder: Any, kind: Any, source: Any) -> Any:
    fields = builder.bitcast(source, ARRAY.as_pointer())
    data, shape, strides = (builder.load(cgutils.gep_inbounds(builder, fields, 0, field)) for field in (1, 3, 4))
    shape, strides = (
        [builder.load(cgutils.gep(builder, sizes, axis)) for axis in range(kind.ndim)] for sizes in (shape, strides)
    )
    array = context.make_array(kind)(context, builder)
    item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    items = builder.bitcast(data, array.data.type)
    context.populate_array(array, data=items, shape=shape, strides=strides, itemsize=item_bytes, meminfo=None)
    return array._getvalue()


def _optimize(module: Any, machine: Any, is_as_written: bool) -> None:
    for each in *module.functions, *module.global_variables:
        if not each.is_declaration and each.name != ENTRY:
            each.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine, tuning)
    manager = llvm.create_new_module_pass_manager() if is_as_written else passes.getModulePassManager()
    for name in TIDYING if is_as_written else ():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, passes)
