"""Step five: writes a plan, in chunks, on threads, whole or not at all. Knows no models and no producers."""

from gguf_tools.output.cores import usable_cores
from gguf_tools.output.destination import check_destination
from gguf_tools.output.layout import Layout
from gguf_tools.output.workers import Watch
from gguf_tools.output.write import write_file

__all__ = ["Layout", "Watch", "check_destination", "usable_cores", "write_file"]
