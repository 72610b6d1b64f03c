"""Joins the steps."""

from gguf_tools.pipeline.conversion import convert
from gguf_tools.pipeline.outputs import Output
from gguf_tools.pipeline.placing import Request, requests_for
from gguf_tools.pipeline.reading import read_source
from gguf_tools.pipeline.source import Source
