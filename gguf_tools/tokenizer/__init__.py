"""Turns a folder's tokenizer files into llama.cpp's vocabulary keys."""

from gguf_tools.tokenizer.tokenizer import Tokenizer, read_tokenizer

__all__ = ["Tokenizer", "read_tokenizer"]
