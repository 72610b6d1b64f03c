"""Maps a family's names, layouts and hyperparameters to llama.cpp's. Knows nothing of encodings."""

from gguf_tools.architectures.family import Family, map_model, outline_model, source_shapes
from gguf_tools.architectures.registry import all_families, find_family, measurements_of, traits_of
