"""Joins the five steps."""

from gguf_tools.pipeline.conversion import Conversion, plan_conversion, prepare
from gguf_tools.pipeline.reading import Source, read_source

__all__ = ["Conversion", "Source", "plan_conversion", "prepare", "read_source"]
