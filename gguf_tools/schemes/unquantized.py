"""Plain floats."""

from gguf_tools.schemes.parts import Parts
from gguf_tools.storage import FLOATS
from gguf_tools.weights import StoredPlane, Weight, plain
from gguf_tools.weights.floats import Plain


def matches(parts: Parts) -> bool:
    return parts.dtype("weight") in FLOATS


def read(parts: Parts) -> Weight:
    tensor = parts.take("weight")
    if len(tensor.shape) != 2:
        return plain(tensor)
    # A layer that was left unquantized may still have a scale for its inputs or its cache.
    return parts.weight((tensor.shape[0], tensor.shape[1]), Plain(tensor.dtype), (StoredPlane(tensor),))
