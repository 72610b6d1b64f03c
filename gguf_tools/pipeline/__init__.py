"""Joins the steps."""

from gguf_tools.pipeline.conversion import convert
from gguf_tools.pipeline.outputs import Output, Request
from gguf_tools.pipeline.reading import Source, read_source
