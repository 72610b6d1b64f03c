"""Writes plans, in chunks, on threads, whole or not at all. Knows no models and no producers."""

from gguf_tools.output.cores import usable_cores
from gguf_tools.output.destination import check_destination
from gguf_tools.output.layout import Layout, lay_out, split_paths
from gguf_tools.output.partial import clear_abandoned
