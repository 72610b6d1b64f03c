"""One tensor of the output."""

from dataclasses import dataclass
from enum import StrEnum

from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Entry
from gguf_tools.weights import Weight


class Method(StrEnum):
    """How its bytes are made. Only KEPT leaves the global scale out of them, and only it can have a side tensor."""

    KEPT = "kept"  # the stored codes, in ggml's layout
    CARRIED = "carried"  # the stored codes, in a wider type that takes in the scale
    ENCODED = "encoded"  # decoded, scaled, and rounded to the type


class Fate(StrEnum):
    """Where a global scale goes."""

    TRIVIAL = "trivial"
    SIDE_TENSOR = "side tensor"
    FOLDED = "folded"


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    weight: Weight
    type: TensorType
    method: Method
    fate: Fate | None = None  # None without a global scale
    reason: str = ""  # why a quantized weight does not keep its encoding

    def __post_init__(self) -> None:
        assert self.fate is not (Fate.FOLDED if self.method is Method.KEPT else Fate.SIDE_TENSOR), self.name

    @property
    def entry(self) -> Entry:
        return Entry(self.name, self.weight.shape, self.type)

    @property
    def scheme(self) -> str:
        """How the source stores it."""
        return " + ".join(sorted({encoding.name for encoding in self.weight.encodings}))


def slot_of(name: str) -> str:
    """ffn_up, of blk.3.ffn_up.weight."""
    stem = name.rpartition(".")[0]
    return stem.split(".", 2)[-1] if stem.startswith("blk.") else stem
