"""Large matrices of cases run whole only if asked to. By default, a spread of each does."""

import os
import zlib

WHOLE_MATRIX = bool(os.environ.get("GGUF_TOOLS_ZOO_ALL"))
SEED = int(os.environ.get("GGUF_TOOLS_ZOO_SEED") or 0)


def is_in_spread(name, case, one_in=4):
    """By name, so that a new row or family moves no other in or out."""
    return WHOLE_MATRIX or zlib.crc32(f"{case} {name}".encode()) % one_in == 0
