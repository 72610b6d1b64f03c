"""The small types through which every step reads a source: files, stored tensors and settings."""

from gguf_tools.storage.blobs import Blob, LocalFile, MemoryBlob, Stream
from gguf_tools.storage.folder import Folder
from gguf_tools.storage.reader import Array, Reader
from gguf_tools.storage.settings import Settings
from gguf_tools.storage.tensor import DTYPES, FLOATS, StoredTensor
