"""Measures a llama.cpp build by running tiny models on it, in child processes."""

from gguf_tools.probing.devices import CPU, Device
from gguf_tools.probing.finding import find_runtime
from gguf_tools.probing.probe import measure, probe
from gguf_tools.probing.runtime import Answer, Node, RefusedError, Runtime
from gguf_tools.probing.saving import check_profile_path, save_profile

__all__ = [
    "CPU",
    "Answer",
    "Device",
    "Node",
    "RefusedError",
    "Runtime",
    "check_profile_path",
    "find_runtime",
    "measure",
    "probe",
    "save_profile",
]
