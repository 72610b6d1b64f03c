"""Describes a checkpoint or a GGUF file from its headers and scales. No weight is read."""

import os
from pathlib import Path

from gguf_tools.findings import Inspection
from gguf_tools.gguf_file import is_gguf
from gguf_tools.inspection.files import inspect_file
from gguf_tools.options import Options, PathLike, check_options

__all__ = ["inspect"]


def inspect(path: PathLike, options: Options) -> Inspection:
    check_options(options)
    if isinstance(path, str | os.PathLike) and is_gguf(Path(path)):
        return inspect_file(Path(path), options)
    from gguf_tools.inspection.checkpoints import inspect_checkpoint  # which imports all five steps

    return inspect_checkpoint(path, options)
