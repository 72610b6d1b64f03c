"""The GGUF container's header."""

from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, Entry, Metadata, Packed, Value, pack, pack_header, padded

__all__ = ["ALIGNMENT", "MAGIC", "Entry", "Metadata", "Packed", "Value", "pack", "pack_header", "padded"]
