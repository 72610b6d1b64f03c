"""What stored numbers mean. Producers' conventions end before this point, and global scales begin after it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gguf_tools.ggml import TensorType
from gguf_tools.storage import Array, Reader

# Some rows of a matrix, as stored: its codes and then any scales, each an array with one row per row of the matrix.
Band = tuple[Array, ...]


class Loss(NamedTuple):
    """Sums of squares, whose ratio is a weight's NMSE."""

    error: float
    energy: float

    @classmethod
    def between(cls, values: Array, rounded: Array) -> "Loss":
        exact = values.astype(np.float64)
        return cls(float(np.square(rounded - exact).sum()), float(np.square(exact).sum()))

    def plus(self, other: "Loss") -> "Loss":
        return Loss(self.error + other.error, self.energy + other.energy)


class E4m3Place(NamedTuple):
    """Where a band has the E4M3 numbers that a side scale multiplies."""

    plane: int
    largest_code: float  # that each of them is multiplied by
    period: int = 4  # they are the first four of every so many bytes


class BadValuesError(Exception):
    """Says what is wrong with some numbers. Whoever knows their tensor turns it into a ConversionError."""


class OutOfRangeError(Exception):
    """A value is too large for the type that it is written in."""


class Encoding(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def precision(self) -> str:
        """The name that decides the float type of its values."""
        return self.name

    @property
    def group(self) -> int:
        """How many neighbouring columns must stay together for a band's columns to be moved."""
        return 1

    @property
    def native_type(self) -> TensorType | None:
        """The ggml type that holds these codes as they are, apart from a global scale."""
        return None

    @property
    def folded_type(self) -> TensorType | None:
        """The ggml type that holds these codes with a global scale folded in."""
        return None

    @property
    def is_compact(self) -> bool:
        """Whether it is so small that, unless asked to dequantize, it should stay in a quantized type."""
        return False

    @property
    def e4m3(self) -> E4m3Place | None:
        return None

    @abstractmethod
    def check(self, band: Band) -> None:
        """Raises BadValuesError for NaN, infinity and scales that cannot be."""

    @abstractmethod
    def decode(self, band: Band, scale: float, out: Array) -> None:
        """Fills `out` with the band's F32 values times `scale`."""

    def repack(self, band: Band, reader: Reader) -> tuple[Array, Loss | None]:
        """The band's bytes in `native_type`, and what is lost, as for `fold`. It may overwrite the band."""
        return band[0], None

    def fold(self, band: Band, scale: float, out: Array, reader: Reader) -> Loss | None:
        """Fills `out` with the band times `scale` in `folded_type`. Returns what is lost, if more than a rounding."""
        raise NotImplementedError(self.name)
