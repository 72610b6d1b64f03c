"""One tensor of the output, and its scales as a side tensor would hold them."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from gguf_tools.ggml import TensorType
from gguf_tools.gguf_file import Entry
from gguf_tools.storage import StoredTensor
from gguf_tools.weights import Loss, Piece, Weight, matrix_count
from gguf_tools.weights.new_scales import NewScales

TRIVIAL = 1e-6


class Method(StrEnum):
    """How its bytes are made. Only KEPT and RESCALED leave a global scale out of them, for a side tensor."""

    KEPT = "kept"  # the stored codes, in ggml's layout
    CARRIED = "carried"  # the stored codes, in a wider type that takes in the scale
    ENCODED = "encoded"  # decoded, scaled, and rounded to the type
    RESCALED = "rescaled"  # decoded, scaled, divided by a new global scale, and rounded to NVFP4


class Fate(StrEnum):
    """Where a global scale goes."""

    TRIVIAL = "trivial"
    SIDE_TENSOR = "side tensor"
    FOLDED = "folded"


FATES = {
    Method.KEPT: (None, Fate.TRIVIAL, Fate.SIDE_TENSOR),
    Method.CARRIED: (None, Fate.TRIVIAL, Fate.FOLDED),
    Method.ENCODED: (None, Fate.TRIVIAL, Fate.FOLDED),
    Method.RESCALED: (Fate.SIDE_TENSOR,),
}


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    weight: Weight
    type: TensorType
    method: Method
    fate: Fate | None = None  # None without a global scale
    reason: str = ""  # why a quantized weight does not keep its encoding, or any weight cannot be NVFP4
    new_scales: NewScales | None = None
    importance: StoredTensor | None = None  # of each column, with a row for each matrix
    flag: str = ""  # that decides its type, if not --outtype and --tensor-type
    quantizer: Callable[..., Loss] | None = None  # in place of `encoders.searches.search`

    def __post_init__(self) -> None:
        assert self.fate in FATES[self.method], self.name
        assert self.fate is Fate.SIDE_TENSOR if self.new_scales else self.method is not Method.RESCALED, self.name

    @property
    def entry(self) -> Entry:
        return Entry(self.name, self.weight.shape, self.type)

    @property
    def scheme(self) -> str:
        """How the source stores it."""
        return " + ".join(sorted({encoding.name for encoding in self.weight.encodings}))


def per_matrix(weight: Weight, scale_of: Callable[[Piece], float]) -> list[float] | None:
    """None if the parts of a matrix differ in it."""
    count = matrix_count(weight.shape)
    if len(weight.pieces) == count and len({piece.height for piece in weight.pieces}) == 1:
        return [scale_of(piece) for piece in weight.pieces]
    matrices = weight.unstack() if len(weight.shape) == 3 else [weight]
    scales = [{scale_of(piece) for piece in matrix.pieces} for matrix in matrices]
    return [values.pop() for values in scales] if all(len(values) == 1 for values in scales) else None


def global_scales(weight: Weight) -> list[float] | None:
    return per_matrix(weight, lambda piece: piece.scale)


def input_scales(weight: Weight) -> list[float] | None:
    return per_matrix(weight, lambda piece: piece.matrix.input_scale or 1.0)


def is_trivial(scale: float) -> bool:
    return abs(scale - 1) < TRIVIAL
