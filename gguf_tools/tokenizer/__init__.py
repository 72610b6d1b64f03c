"""Turns a folder's tokenizer files into llama.cpp's vocabulary keys."""

from gguf_tools.tokenizer.tokenizer import Tokenizer, TokenizerFiles, read_tokenizer
