"""What is learned of one matrix by comparing it, band after band."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gguf_tools.checks.verification.tolerance import Lattice, Tolerance
from gguf_tools.storage import Array

FEW_BLOCKS, FEW_IN_MANY = 2, 0.02
EXACT = 2e-6


class Example(NamedTuple):
    position: int  # in the matrix
    expected: float
    found: float


@dataclass
class Outliers:
    values: int = 0
    blocks: int = 0
    first: Example | None = None

    def add(self, marked: Array, start: int, expected: Array, found: Array) -> None:
        if count := np.count_nonzero(marked):
            index = int(marked.argmax())
            self.values += int(count)
            self.blocks += int(np.count_nonzero(marked.any(axis=1)))
            self.first = self.first or Example(start + index, float(expected[index]), float(found[index]))


class Tally:
    def __init__(self, tolerance: Tolerance, width: int) -> None:
        self.tolerance, self.block = tolerance, tolerance.block(width)
        self.size = self.blocks = 0
        self.expected = self.found = self.product = self.error = 0.0  # sums of squares, and of products
        self.not_finite, self.not_close, self.not_loose, self.not_nearest = (Outliers() for _ in range(4))

    def add(self, expected: Array, found: Array, read_lattice: Callable[[], Lattice | None]) -> None:
        start, blocks = self.size, expected.reshape(-1, self.block)
        self.size += len(expected)
        self.blocks += int(np.count_nonzero(blocks.any(axis=1)))
        energy = _dot(expected, expected)
        self.expected += energy
        if np.array_equal(expected, found):
            self.found += energy
            self.product += energy
            return
        errors = np.abs(found - expected)
        self.found += _dot(found, found)
        self.product += _dot(expected, found)
        self.error += _dot(errors, errors)
        if not np.isfinite(self.found):
            self.not_finite.add(~np.isfinite(found).reshape(blocks.shape), start, expected, found)
        for outliers, bound in zip((self.not_close, self.not_loose), self.tolerance.bounds(blocks), strict=True):
            outliers.add(errors.reshape(blocks.shape) > bound, start, expected, found)
        if self.tolerance.is_searched and (lattice := read_lattice()):
            self.not_nearest.add(self.tolerance.not_nearest(lattice, blocks, found), start, expected, found)

    @property
    def nmse(self) -> float:
        return self.error / self.expected if self.expected else 0.0

    @property
    def ratio(self) -> float:
        """The factor that brings the source nearest to the file."""
        return self.product / self.expected if self.expected else 1.0

    @property
    def unexplained(self) -> float:
        """The share of the file's energy that is no multiple of the source."""
        return 1 - self.product**2 / (self.expected * self.found) if self.expected and self.found else 1.0

    @property
    def outliers(self) -> Outliers:
        """By the strictest rule that nearly all blocks meet."""
        for outliers, share in (self.not_close, FEW_IN_MANY), (self.not_nearest, FEW_IN_MANY / 20):
            if 0 < outliers.blocks <= max(min(FEW_BLOCKS, self.blocks / 2), share * self.blocks):
                return outliers
        return self.not_loose

    @property
    def is_off_scale(self) -> bool:
        """Rounding shrinks a matrix a little, and adds noise. An exact multiple of the source has no such excuse."""
        noise = math.sqrt(max(self.unexplained, 0))
        if noise < EXACT and self.not_close.values and self.size > self.block:
            return abs(self.ratio - 1) > EXACT
        return abs(self.ratio - 1) > 0.005 + noise * (0.5 + 3 * noise + 8 * math.sqrt(self.block / self.size))

    @property
    def is_sound(self) -> bool:
        is_within = not self.not_finite.values and not self.outliers.values
        return is_within and self.nmse <= self.tolerance.nmse and not self.is_off_scale


def _dot(one: Array, other: Array) -> float:
    return float(np.einsum("i,i", one, other, dtype=np.float64))
