"""Small matrices that stay in F32 whatever type is asked for, as llama.cpp's converter keeps them."""

from collections.abc import Iterator, Mapping

from gguf_tools import ggml, limits
from gguf_tools.model import layer_of, slot_of


class F32Slots(Mapping[str, tuple[ggml.TensorType, ...]]):
    """As `Traits.allowed_types`, for these slots of every layer. Norms, routers and the like are F32 anyway."""

    def __init__(self, *slots: str) -> None:
        self.slots = slots

    def __getitem__(self, name: str) -> tuple[ggml.TensorType, ...]:
        if layer_of(name) >= 0 and slot_of(name) in self.slots and name.endswith(".weight"):
            return (ggml.F32,)
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (f"blk.{layer}.{slot}.weight" for layer in range(limits.LAYERS + 1) for slot in self.slots)

    def __len__(self) -> int:
        return (limits.LAYERS + 1) * len(self.slots)
