"""What llama.cpp's own converter does differently, to the same effect."""

from collections.abc import Collection

from gguf_tools.architectures.rope import paired_halves
from gguf_tools.gguf_file import Header
from gguf_tools.model import Model
from gguf_tools.planning.tensor import slot_of
from gguf_tools.weights import Weight


def is_foreign(header: Header) -> bool:
    return "gguf_tools.version" not in header.metadata or "gguf_tools.repaired" in header.metadata


def reordered_slots(model: Model) -> dict[str, Weight]:
    """It reorders Nemotron-H's queries and keys for a rotation that never comes, which leaves their products alone."""
    size = model.metadata.get(f"{model.architecture}.attention.key_length")
    if not model.architecture.startswith("nemotron_h") or not isinstance(size, int):
        return model.slots
    return {
        name: weight.rows(paired_halves(weight.shape[0] // size, size))
        if slot_of(name) in ("attn_q", "attn_k")
        else weight
        for name, weight in model.slots.items()
    }


def unused_tensors(model: Model, header: Header) -> Collection[str]:
    """It keeps the keys and values of the Gemma 4 layers that borrow an earlier layer's, and llama.cpp skips them."""
    layers, sharing = (model.metadata.get(f"gemma4.{key}") for key in ("block_count", "attention.shared_kv_layers"))
    if not isinstance(layers, int) or not isinstance(sharing, int):
        return ()
    starts = tuple(f"blk.{layer}.attn_{letter}" for layer in range(layers - sharing, layers) for letter in "kv")
    return {name for name in header.tensors if name.startswith(starts) and name not in model.slots}
