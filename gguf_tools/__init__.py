"""Converts safetensors checkpoints to GGUF. The names here are the public API; all else may change."""

from gguf_tools.api import convert, convert_many, inspect, plan, verify
from gguf_tools.batch import BatchReport, Job, JobResult
from gguf_tools.errors import CancelledError, ConversionError, OptionError, OutputError, SourceError, UnsupportedError
from gguf_tools.findings import Fault, InspectedTensor, Inspection, Verdict, Verification
from gguf_tools.options import InMemory, Options
from gguf_tools.report import Report, TensorReport
from gguf_tools.version import __version__

__all__ = [
    "BatchReport",
    "CancelledError",
    "ConversionError",
    "Fault",
    "InMemory",
    "InspectedTensor",
    "Inspection",
    "Job",
    "JobResult",
    "OptionError",
    "Options",
    "OutputError",
    "Report",
    "SourceError",
    "TensorReport",
    "UnsupportedError",
    "Verdict",
    "Verification",
    "__version__",
    "convert",
    "convert_many",
    "inspect",
    "plan",
    "verify",
]
