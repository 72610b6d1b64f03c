"""Measures a llama.cpp build by running tiny models on it, in child processes."""

from gguf_tools.checks.probing.discovery import find_runtime
from gguf_tools.checks.probing.probe import measure, probe
from gguf_tools.checks.probing.runtime import CPU, Answer, Device, Node, RefusedError, Runtime
