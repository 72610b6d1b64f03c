"""Plain floats."""

from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import FLOATS
from gguf_tools.weights import StoredPlane, Weight, plain
from gguf_tools.weights.floats import Plain


def matches(stored: StoredWeight) -> bool:
    return stored.dtype("weight") in FLOATS


def read(stored: StoredWeight) -> Weight:
    tensor = stored.take("weight")
    if len(tensor.shape) != 2:
        return plain(tensor)
    # A layer that was left unquantized may still have a scale for its inputs or its cache.
    return stored.weight((tensor.shape[0], tensor.shape[1]), Plain(tensor.dtype), (StoredPlane(tensor),))
