"""What is learned of one matrix by comparing it, band after band."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gguf_tools import kernels
from gguf_tools.checks.verification.bands import RUN, Span
from gguf_tools.checks.verification.kept import Sums, measure_kept, measure_nibbles
from gguf_tools.checks.verification.tolerance import SMALLEST_BLOCK, Tolerance
from gguf_tools.storage import Array, Reader

CACHED_VALUES = 1 << 17  # compared at a time
FEW_BLOCKS, FEW_IN_MANY = 2, 0.02
EXACT, COARSE = 2e-6, 0.12  # of noise; four bits give less
NOWHERE = np.empty((0, 0, 0), np.float32)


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
            self.first = self.first or Example(start + index, float(expected.flat[index]), float(found.flat[index]))


class Tally:
    def __init__(self, tolerance: Tolerance, width: int) -> None:
        self.tolerance, self.width, self.block = tolerance, width, tolerance.block(width)
        self.size = self.blocks = 0
        self.expected = self.found = self.product = self.error = 0.0  # sums of squares, and of products
        self.not_finite, self.not_close, self.not_loose, self.not_nearest = (Outliers() for _ in range(4))
        self._stated, self._is_searched = tolerance.bounds(0), tolerance.is_searched
        self._bounds, self._slack = np.array(self._stated, np.float32), np.array(tolerance.slack, np.float32)

    def add(self, expected: Span, found: Span, reader: Reader) -> None:
        height = len(found.rows)
        if sums := measure_kept(expected, found, self.width, self._stated, reader):
            self._count(sums, height * self.width)
            return
        source, file = expected.load(reader, expected.rows), found.load(reader, found.rows)
        if sums := measure_nibbles(source, expected.factor, file, found.factor, height, self._stated):
            self._count(sums, height * self.width)
            return
        step = min(height, max(1, CACHED_VALUES // self.width))
        values = reader.array((2, step, self.width), np.float32)
        for row in range(0, height, step):
            one, other = values[0, : height - row], values[1, : height - row]
            source.decode(row, expected.factor, one)
            file.decode(row, found.factor, other)
            one, other = self._in_runs(one), self._in_runs(other)
            if self._is_searched and file.lattice:
                self._hold_to(one, other, (*file.lattice, row * self.width // RUN, found.factor))
            self._measure(one, other)

    def _measure(self, expected: Array, found: Array) -> None:
        """One pass tells whether any value is amiss. Only then are they marked, and summed in F64."""
        if self.tolerance.is_a_sum:
            self._bounds = np.array(self.tolerance.bounds(np.abs(expected).max()), np.float32)
        sums = Sums(*kernels.verify_comparing.measure(expected, found, self._bounds, NOWHERE))
        if sums.will_do:
            self._count(sums, len(expected) * self.block)
            return
        excess = np.empty((2, *expected.shape), np.float32)
        kernels.verify_comparing.measure(expected, found, self._bounds, excess)
        self._mark(self.not_close, excess[0] > 0, expected, found)
        self._mark(self.not_loose, excess[1] > 0, expected, found)
        self._mark(self.not_finite, ~np.isfinite(found), expected, found)
        self.size += len(expected) * self.block
        self.blocks += sums.blocks
        self.expected += _dot(expected, expected)
        self.product += _dot(expected, found)
        self.found += _dot(found, found)
        self.error += _dot(found - expected, found - expected)

    def _hold_to(self, expected: Array, found: Array, lattice: tuple[Any, ...]) -> None:
        misses: Callable[..., bool] = partial(kernels.verify_comparing.misses_nearest, expected, found, *lattice)
        if misses(self._slack, NOWHERE):
            misses(self._slack, excess := np.empty((1, *expected.shape), np.float32))
            self._mark(self.not_nearest, excess[0] > 0, expected, found)

    def _mark(self, outliers: Outliers, marked: Array, expected: Array, found: Array) -> None:
        outliers.add(marked[:, : self.block], self.size, expected[:, : self.block], found[:, : self.block])

    def _count(self, sums: Sums, size: int) -> None:
        self.size += size
        self.blocks += sums.blocks
        self.expected += sums.energy
        self.product += sums.energy + sums.drift
        self.found += sums.energy + 2 * sums.drift + sums.error
        self.error += sums.error

    def _in_runs(self, values: Array) -> Array:
        blocks = values.reshape(-1, self.block)
        return np.pad(blocks, ((0, 0), (0, RUN - self.block))) if self.block < RUN else blocks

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
        # Coarse types shrink it a lot, but neither side is much more than the other, fitted to it.
        inverse = self.product / self.found if self.found else 0
        most = 1 + noise * (0.6 + 8 * math.sqrt(SMALLEST_BLOCK / self.size))
        if (noise > COARSE and max(self.ratio, inverse) > most) or (self.tolerance.keeps_peaks and inverse > 1.01):
            return True
        return abs(self.ratio - 1) > 0.005 + noise * (0.5 + 3 * noise + 8 * math.sqrt(self.block / self.size))

    @property
    def is_sound(self) -> bool:
        is_within = not self.not_finite.values and not self.outliers.values
        return is_within and self.nmse <= self.tolerance.nmse and not self.is_off_scale


def _dot(one: Array, other: Array) -> float:
    return float(np.einsum("ij,ij", one, other, dtype=np.float64))
