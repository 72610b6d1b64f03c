"""The GGUF container's header."""

from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, Entry, Metadata, Packed, Value, pack, pack_header, padded
from gguf_tools.gguf_file.reading import Header, PlacedTensor, read_header, stated, unpack
from gguf_tools.gguf_file.splits import is_gguf, read_file

__all__ = [
    "ALIGNMENT",
    "MAGIC",
    "Entry",
    "Header",
    "Metadata",
    "Packed",
    "PlacedTensor",
    "Value",
    "is_gguf",
    "pack",
    "pack_header",
    "padded",
    "read_file",
    "read_header",
    "stated",
    "unpack",
]
