"""Holds a file against the options that it is said to be made with."""

from collections.abc import Iterator

from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header
from gguf_tools.options import Options, PathLike
from gguf_tools.pipeline import plan_conversion

TYPE_OPTIONS = ("outtype", "dequantize", "fp8_as_q8", "tensor_types")
UNCHECKED_OPTIONS = ("imatrix", "metadata", "model_name", "split_max_size", "split_max_tensors", "tensor_first_split")
WEIGHTED = "quantize.imatrix.file"


def type_faults(source: PathLike, options: Options, header: Header, target: PathLike) -> Iterator[Fault]:
    """Without any option about types, each tensor may have any."""
    if options.keys().isdisjoint(TYPE_OPTIONS):
        return
    for tensor in plan_conversion(source, Options(target=target) | options).plan.tensors:
        found = header.tensors.get(tensor.name)
        # An importance matrix changes this one choice, and need not be given again.
        is_excused = found and WEIGHTED in header.metadata and (tensor.type.name, found.type.name) == ("Q4_0", "Q4_1")
        if found and found.type != tensor.type and not is_excused:
            yield Fault(tensor.name, "wrong type", f"is {found.type}, but these options give {tensor.type}")


def unchecked_notes(options: Options) -> Iterator[str]:
    if given := [key for key in UNCHECKED_OPTIONS if key in options]:
        yield f"The file was not checked against {', '.join(given)}."
