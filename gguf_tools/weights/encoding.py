"""What stored numbers mean. Producers' conventions end before this point, and global scales begin after it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gguf_tools.ggml import TensorType
from gguf_tools.storage import Array, Reader

# Some rows of a matrix, as stored: its codes and then any scales, each an array with one row per row of the matrix.
Band = tuple[Array, ...]


class Loss(NamedTuple):
    """Sums of squares, whose ratio is a weight's NMSE."""

    error: float
    energy: float

    def plus(self, other: "Loss") -> "Loss":
        return Loss(self.error + other.error, self.energy + other.energy)


class BadValuesError(Exception):
    """Says what is wrong with some numbers. Whoever knows their tensor turns it into a ConversionError."""


class OutOfRangeError(Exception):
    """A value is too large for the type that it is written in."""


class Encoding(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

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

    @abstractmethod
    def check(self, band: Band) -> None:
        """Raises BadValuesError for NaN, infinity and scales that cannot be."""

    @abstractmethod
    def decode(self, band: Band, scale: float, out: Array) -> None:
        """Fills `out` with the band's F32 values times `scale`."""

    def repack(self, band: Band, reader: Reader) -> Array:
        """The band's bytes in `native_type`. It may overwrite the band."""
        return band[0]

    def fold(self, band: Band, scale: float, out: Array, reader: Reader) -> Loss | None:
        """Fills `out` with the band times `scale` in `folded_type`. Returns what is lost, if more than a rounding."""
        raise NotImplementedError(self.name)
