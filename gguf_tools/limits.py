"""What a source may ask of us. Each limit is far above any real model, or is llama.cpp's own."""

HEADER_BYTES = 100 << 20  # of one safetensors or GGUF file
GGUF_KEYS = 100_000
TENSORS = 1_000_000
SHARDS = 10_000
TEXT_BYTES = 128 << 20  # of a tokenizer or an index
CONFIG_BYTES = 32 << 20  # of any other JSON or text file
JSON_VALUES = 5_000_000
JSON_DEPTH = 64
LAYERS = 512
EXPERTS = 1024
VOCABULARY = 2_000_000
WIDTH = 1 << 22  # of any side of a matrix
PICTURE = 1 << 15  # pixels on a side
PATCH = 128  # likewise
TILES = 256  # that a picture is cut into
