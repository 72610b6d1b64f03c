"""The GGUF container's header."""

from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, Entry, Metadata, Packed, Value, pack, pack_header, padded
from gguf_tools.gguf_file.reading import Header, PlacedTensor, is_gguf, read_file, read_header, stated, unpack
