"""Finds a source's files and reads its headers. Knows nothing of quantization or families."""

from gguf_tools.sources.checkpoint import Checkpoint, for_other_models, open_checkpoint, open_folder, read_config
from gguf_tools.sources.local import local_folder
from gguf_tools.sources.memory import memory_tensors
