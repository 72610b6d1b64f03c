"""The GGUF container's header."""

from gguf_tools.gguf_file.header import ALIGNMENT, MAGIC, Entry, Metadata, Packed, Value, pack, pack_header, padded
from gguf_tools.gguf_file.parts import is_gguf, read_file
from gguf_tools.gguf_file.reading import FileHeader, Header, PlacedTensor, read_header, stated, unpack
