"""Holds a file against the options that it is said to be made with."""

from collections.abc import Iterator
from dataclasses import replace

from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header
from gguf_tools.options import Choices, PathLike
from gguf_tools.pipeline import read_source
from gguf_tools.planning import TypePolicy, make_plan

TYPE_OPTIONS = ("outtype", "dequantize", "fp8_as_q8", "tensor_types")
UNCHECKED_OPTIONS = ("imatrix", "metadata", "model_name", "split_max_size", "split_max_tensors", "tensor_first_split")
WEIGHTED = "quantize.imatrix.file"


def type_faults(source: PathLike, choices: Choices, header: Header, target: PathLike) -> Iterator[Fault]:
    """Without any option about types, each tensor may have any. `target` counts unless the user gave one."""
    if choices.given.isdisjoint(TYPE_OPTIONS):
        return
    policy = TypePolicy.read(replace(choices.writing, target=choices.writing.target or target))
    for tensor in make_plan(read_source(source, choices.reading, with_tokenizer=False).model, policy).tensors:
        found = header.tensors.get(tensor.name)
        # An importance matrix changes this one choice, and need not be given again.
        is_excused = found and WEIGHTED in header.metadata and (tensor.type.name, found.type.name) == ("Q4_0", "Q4_1")
        if found and found.type != tensor.type and not is_excused:
            yield Fault(tensor.name, "wrong type", f"is {found.type}, but these options give {tensor.type}")


def unchecked_notes(choices: Choices) -> Iterator[str]:
    if given := [key for key in UNCHECKED_OPTIONS if key in choices.given]:
        yield f"The file was not checked against {', '.join(given)}."
