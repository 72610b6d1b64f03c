"""Small matrices that stay in F32 whatever type is asked for, as llama.cpp's converter keeps them."""

from gguf_tools import ggml, limits


def f32_slots(*slots: str) -> dict[str, tuple[ggml.TensorType, ...]]:
    """As `Traits.allowed_types`, for these slots of every layer."""
    return {f"blk.{layer}.{slot}.weight": (ggml.F32,) for layer in range(limits.LAYERS + 1) for slot in slots}
