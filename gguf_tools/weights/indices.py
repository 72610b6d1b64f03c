"""A table of whole numbers that say which item to take, such as each token's experts."""

from dataclasses import dataclass

import numpy as np

from gguf_tools import ggml
from gguf_tools.storage import Array, Reader
from gguf_tools.weights.encoding import BadValuesError, Band, Encoding, Loss
from gguf_tools.weights.floats import Plain
from gguf_tools.weights.weight import Weight

I32 = ggml.TYPES["I32"]


@dataclass(frozen=True)
class Indices(Encoding):
    """Until a family says how many items there are to take, they are only numbers."""

    count: int | None = None
    name = I32.name

    @property
    def native_type(self) -> ggml.TensorType | None:
        return I32 if self.count else None

    def check(self, band: Band) -> None:
        """llama.cpp would read beyond its items."""
        if self.count and not np.isin(band[0], np.arange(self.count)).all():
            raise BadValuesError(f"holds a number that is not from 0 to {self.count - 1}")

    def decode(self, band: Band, scale: float, out: Array) -> None:
        np.multiply(band[0], scale, out=out)

    def repack(self, band: Band, reader: Reader) -> tuple[Array, Loss | None]:
        return band[0].astype(np.int32), None


def as_indices(table: Weight, count: int) -> Weight:
    """A stored table, each of whose numbers takes one of `count` items."""
    (piece,) = table.pieces
    if piece.matrix.encoding not in (Indices(), Plain("F32")):
        raise piece.matrix.damaged(f"is {piece.matrix.encoding.name}, where whole numbers belong")
    return Weight(table.shape, (piece._replace(matrix=piece.matrix._replace(encoding=Indices(count))),))
