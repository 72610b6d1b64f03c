"""Joins the five steps."""

from gguf_tools.pipeline.conversion import Conversion, prepare
from gguf_tools.pipeline.reading import Source, read_source

__all__ = ["Conversion", "Source", "prepare", "read_source"]
