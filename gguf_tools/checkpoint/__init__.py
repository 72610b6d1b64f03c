"""Step one: finds a checkpoint's files and reads its headers. Knows nothing of quantization or families."""

from gguf_tools.checkpoint.card import Card, read_card
from gguf_tools.checkpoint.checkpoint import Checkpoint, open_checkpoint, read_config
from gguf_tools.checkpoint.local import local_folder

__all__ = ["Card", "Checkpoint", "local_folder", "open_checkpoint", "read_card", "read_config"]
