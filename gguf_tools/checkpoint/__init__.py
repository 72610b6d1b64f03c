"""Step one: finds a checkpoint's files and reads its headers. Knows nothing of quantization or families."""

from gguf_tools.checkpoint.card import Card, read_card
from gguf_tools.checkpoint.checkpoint import Checkpoint, open_checkpoint, read_config
from gguf_tools.checkpoint.local import local_folder
from gguf_tools.checkpoint.memory import memory_tensors
from gguf_tools.checkpoint.sources import open_folder

__all__ = [
    "Card",
    "Checkpoint",
    "local_folder",
    "memory_tensors",
    "open_checkpoint",
    "open_folder",
    "read_card",
    "read_config",
]
