"""Describes a checkpoint or a GGUF file from its headers and scales. No weight is read."""

from gguf_tools.checks.inspection.files import inspect_file
from gguf_tools.findings import Inspection
from gguf_tools.options import Choices, PathLike
from gguf_tools.sources.gguf_files import names_gguf


def inspect(path: PathLike, choices: Choices) -> Inspection:
    if names_gguf(path, choices.reading.hub):
        return inspect_file(path, choices)
    from gguf_tools.checks.inspection.checkpoints import inspect_checkpoint  # which imports every step

    return inspect_checkpoint(path, choices)
