"""Every scheme as one formula: (codes − zeros) × scales ÷ divisors × columns × a global scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gguf_tools import kernels
from gguf_tools.checks.verification.bands import NO_LEVELS, RUN, Band, Coded, Load, as_levels, load_floats
from gguf_tools.checks.verification.grids import Grid, Rows, extent_of, numbers_of
from gguf_tools.storage import DTYPES, FLOATS, Array, Reader, StoredTensor


@dataclass(frozen=True)
class Formula:
    scheme: str  # the ggml type with the same codes, or else INT4, INT8 or FP8
    codes: Grid
    scales: Grid | None = None
    zeros: Grid | int = 0
    columns: Grid | None = None
    global_scale: float | None = None  # which its weight applies
    divisors: Grid | None = None  # in place of scales
    transposed: bool = False  # the grids are the transpose of the weight

    def tile(self, reader: Reader, rows: range, columns: range) -> Array:
        """With numpy, for any layout."""
        values = self.codes.tile(reader, rows, columns)
        if self.zeros:
            values = values - (self.zeros.tile(reader, rows, columns) if isinstance(self.zeros, Grid) else self.zeros)
        for grid in filter(None, (self.scales, self.columns)):
            values = values * grid.tile(reader, rows, columns)
        return values / self.divisors.tile(reader, rows, columns) if self.divisors else values

    def load(self, width: int) -> Load | None:
        """With kernels, for the usual ones."""
        if self.scheme in FLOATS:
            return None if self.columns or self.codes.shape[1] != width else load_floats(self.codes)
        return _Scaled(self, width).load if _suits_kernels(self, width) else None

    def load_turned(self, height: int) -> Load | None:
        """The same for its transpose."""
        grids: dict[str, Any] = {name: grid for name, grid in vars(self).items() if isinstance(grid, Grid)}
        if self.columns or any(grid.shard for grid in grids.values()):
            return None
        return replace(self, **{name: grid.turned() for name, grid in grids.items()}).load(height)

    @property
    def usual_tensors(self) -> tuple[StoredTensor, ...]:
        """As in a `Span`."""
        if self.columns or self.codes.sideways:
            return ()
        if self.scheme == "NVFP4" and self.scales and self.scales.cell == (1, 16) and not self.scales.shard:
            return self.codes.tensor, self.scales.tensor
        return (self.codes.tensor,) if self.scheme == "BF16" else ()


def _suits_kernels(formula: Formula, width: int) -> bool:
    codes, scales = formula.codes, formula.scales or formula.divisors
    word_bits = 8 * DTYPES[codes.tensor.dtype].itemsize
    if codes.packing is None:
        per_word, is_known = 1, codes.tensor.dtype in ("F8_E4M3", "I8")
    elif codes.packing.axis == 0:
        per_word, is_known = 1, True
    else:
        per_word, is_known = word_bits // codes.packing.bits, codes.packing.order is None
    if scales and (scales.groups[0] == 0 if scales.groups else min(scales.cell[1], width) % RUN):
        return False
    if isinstance(formula.zeros, Grid) and not (scales and scales.cell == formula.zeros.cell):
        return False
    return is_known and width % RUN == 0 and codes.shape[1] * per_word == width


@dataclass(frozen=True)
class _Scaled:
    formula: Formula
    width: int

    def load(self, reader: Reader, rows: Rows) -> Band:
        formula, table = self.formula, self.formula.codes.table
        codes, levels = self._codes(reader, rows), NO_LEVELS if table is None else as_levels(2 * table)
        is_e4m3 = formula.codes.tensor.dtype == "F8_E4M3" and not formula.codes.packing
        scales, zeros, groups = self._cells(reader, rows)
        columns = formula.columns and formula.columns.tile(reader, range(1), range(self.width))

        def coded(row: int, count: int) -> Coded:
            part = slice(row, row + count)
            return Coded(codes(part), levels, scales[part], zeros[part], groups)

        def decode(row: int, factor: np.float32, out: Array) -> None:
            kernels.verify_decoding.scaled(*coded(row, len(out)), is_e4m3, factor, out)
            if columns is not None:
                out *= columns

        is_nibbles = formula.codes.packing is not None and formula.codes.packing.bits == 4
        return Band(decode, coded=coded if is_nibbles and columns is None else None)

    def _codes(self, reader: Reader, rows: Rows) -> Callable[[slice], Array]:
        """Gives some rows, as bytes or as pairs of nibbles."""
        grid = self.formula.codes
        if grid.packing is None or grid.packing.axis == 1:
            words = grid.words(reader, rows)
            return (words if words.dtype == np.int8 and not grid.packing else words.view(np.uint8)).__getitem__
        shifts = np.array(grid.packing.shifts(DTYPES[grid.tensor.dtype].itemsize))
        homes, places = np.divmod(numbers_of(rows), len(shifts))
        words, mask = grid.words(reader, extent_of(homes)), (1 << grid.packing.bits) - 1
        homes, shifts = homes - homes.min(), shifts[places]

        def unpacked(part: slice) -> Array:
            codes = np.empty((len(homes[part]), self.width), np.uint8)
            kernels.verify_decoding.unpack(words, homes[part], shifts[part], mask, codes)
            return codes

        return unpacked

    def _cells(self, reader: Reader, rows: Rows) -> tuple[Array, Array, Array]:
        """The scales and zeros of each row, and which of them each run has or, if runs are mixed, each column."""
        formula = self.formula
        grid, runs = formula.scales or formula.divisors, range(0, self.width, RUN)
        if grid is None:
            return np.ones((len(rows), 1), "f4"), np.zeros((len(rows), 1), "f4"), np.zeros(len(runs), np.uint32)
        groups = np.arange(0, self.width, RUN) // grid.cell[1]
        if grid.groups:
            groups = grid.groups[1].load(reader).ravel()[: self.width].clip(0, grid.shape[1] - 1)
            if (groups == groups[::RUN].repeat(RUN)).all():
                groups = groups[::RUN]

        def of_groups(grid: Grid) -> Array:
            by_group = grid._replace(cell=(grid.cell[0], 1), groups=None)
            return np.ascontiguousarray(by_group.tile(reader, rows, range(groups.max() + 1)))

        scales = 1 / of_groups(grid) if formula.divisors else of_groups(grid)
        zeros = of_groups(formula.zeros) if isinstance(formula.zeros, Grid) else np.full_like(scales, formula.zeros)
        return scales, zeros, groups.astype(np.uint32)
