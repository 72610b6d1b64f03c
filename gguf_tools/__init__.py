"""Converts safetensors checkpoints to GGUF. The names here are the public API; all else may change."""

from gguf_tools.api import convert, plan
from gguf_tools.errors import CancelledError, ConversionError, OptionError, OutputError, SourceError, UnsupportedError
from gguf_tools.options import Options
from gguf_tools.report import Report, TensorReport
from gguf_tools.version import __version__

__all__ = [
    "CancelledError",
    "ConversionError",
    "OptionError",
    "Options",
    "OutputError",
    "Report",
    "SourceError",
    "TensorReport",
    "UnsupportedError",
    "__version__",
    "convert",
    "plan",
]
