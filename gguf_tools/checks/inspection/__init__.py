"""Describes a checkpoint or a GGUF file from its headers and scales. No weight is read."""

import os
from pathlib import Path

from gguf_tools.checks.inspection.files import inspect_file
from gguf_tools.findings import Inspection
from gguf_tools.gguf_file import is_gguf
from gguf_tools.options import Choices, PathLike


def inspect(path: PathLike, choices: Choices) -> Inspection:
    if isinstance(path, str | os.PathLike) and is_gguf(Path(path)):
        return inspect_file(Path(path), choices.writing.target, choices.writing.mmproj, choices.reading.base)
    from gguf_tools.checks.inspection.checkpoints import inspect_checkpoint  # which imports every step

    return inspect_checkpoint(path, choices)
