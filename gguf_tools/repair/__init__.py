"""A GGUF file as a source. It is already in llama.cpp's terms, so it enters at the plan."""

from gguf_tools.repair.source import read_gguf_model

__all__ = ["read_gguf_model"]
