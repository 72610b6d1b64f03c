"""Tables of whole numbers. No producer stores codes so: alone, and under a name that is not a weight's."""

from gguf_tools.schemes.companions import INDICES
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.indices import Indices


def matches(stored: StoredWeight) -> bool:
    is_alone = len(stored.tensors) == 1 and not stored.name.endswith(("weight", "_proj"))
    return is_alone and stored.dtype("weight") in INDICES and len(stored.tensors["weight"].shape) == 2


def read(stored: StoredWeight) -> Weight:
    tensor = stored.take("weight")
    return stored.weight((tensor.shape[0], tensor.shape[1]), Indices(), (StoredPlane(tensor),))
