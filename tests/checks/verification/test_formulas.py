"""The kernels give what the formula gives with numpy, in every layout and under every view of a weight."""

import numpy as np
import pytest

from gguf_tools.checks.verification import grids, values
from gguf_tools.checks.verification.formula import Formula
from gguf_tools.checks.verification.grids import E2M1, E8M0, Grid, Packing
from gguf_tools.checks.verification.planes import Decoded
from gguf_tools.checks.verification.schemes import AWQ_PLACES, SIGNED_NIBBLES
from gguf_tools.storage import MemoryBlob, Reader, StoredTensor
from tests.support.files import DTYPE_NAMES
from tests.support.weights import random_e4m3

ROWS, COLUMNS, GROUP = 96, 160, 32
RNG = np.random.default_rng(0)


def stored(array):
    return StoredTensor("t", DTYPE_NAMES[array.dtype], array.shape, MemoryBlob("t", array.tobytes()), 0)


def bits(dtype, rows, columns):
    return stored(np.frombuffer(RNG.bytes(rows * columns * np.dtype(dtype).itemsize), dtype).reshape(rows, columns))


def scales(down, across):
    shape = -(-ROWS // down), -(-COLUMNS // across)
    return Grid(stored(RNG.uniform(0.5, 2, shape).astype(np.float16)), (down, across))


def with_zeros(width, axis, order=None, groups=None):
    """Codes that are packed along this axis, and zeros that are packed down the columns."""
    per_word, grid = 32 // width, scales(1, GROUP)._replace(groups=groups and (1, stored(np.int32(groups))))
    words = bits("i4", *((ROWS, COLUMNS // per_word) if axis else (ROWS // per_word, COLUMNS)))
    zeros = grid._replace(tensor=bits("i4", ROWS // per_word, COLUMNS // GROUP), packing=Packing(0, width, order))
    return Formula(f"INT{width}", Grid(words, packing=Packing(axis, width, order)), grid, zeros)


IN_ORDER = [column // GROUP for column in range(COLUMNS)]
FORMULAS = {
    "F16": Formula("F16", scales(1, 1)),
    "F32": Formula("F32", Grid(stored(RNG.standard_normal((ROWS, COLUMNS), np.float32)))),
    "FP8": Formula("F8_E4M3", Grid(stored(random_e4m3(RNG, ROWS, COLUMNS)))),
    "FP8 in ragged blocks": Formula("FP8", Grid(stored(random_e4m3(RNG, ROWS, COLUMNS))), scales(64, 64)),
    "FP8 with divisors": Formula("FP8", Grid(stored(random_e4m3(RNG, ROWS, COLUMNS))), divisors=scales(32, 32)),
    "MXFP4": Formula(
        "MXFP4",
        Grid(bits("u1", ROWS, COLUMNS // 2), packing=Packing(1, 4), table=E2M1),
        Grid(stored(RNG.integers(120, 130, (ROWS, COLUMNS // 32), np.uint8)), (1, 32), table=E8M0),
    ),
    "signed int4 with column scales": Formula(
        "INT4",
        Grid(bits("u1", ROWS // 2, COLUMNS), packing=Packing(0, 4), table=SIGNED_NIBBLES),
        scales(1, GROUP),
        columns=scales(ROWS, 1),
    ),
    "int8": Formula(
        "INT8", Grid(bits("i1", ROWS, COLUMNS)), scales(1, COLUMNS), Grid(bits("i1", ROWS, 1), (1, COLUMNS))
    ),
    "symmetric int4": Formula("INT4", Grid(bits("i4", ROWS, COLUMNS // 8), packing=Packing(1, 4)), scales(1, GROUP), 8),
    "packed int8": with_zeros(8, axis=1),
    "AWQ": with_zeros(4, axis=0, order=AWQ_PLACES),
    "GPTQ": with_zeros(4, axis=1, groups=IN_ORDER),
    "GPTQ in activation order": with_zeros(4, axis=1, groups=RNG.permutation(IN_ORDER).tolist()),
}
VIEWS = {
    "whole": (np.s_[:], np.s_[:]),
    "from an odd row on": (np.s_[13:90], np.s_[:]),
    "every other row": (np.arange(1, ROWS, 2), np.s_[:]),
    "rows of heads reordered": (np.arange(ROWS).reshape(-1, 2, 8).swapaxes(1, 2).ravel(), np.s_[:]),
    "columns reordered": (np.s_[:], np.roll(np.arange(COLUMNS), 40)),
}


def stored_sideways(formula):
    """The formula of the transpose, as AWQ and GPTQ state theirs."""

    def turned(grid):
        with Reader() as reader:
            tensor = stored(np.ascontiguousarray(grid.tensor.load(reader).T))._replace(dtype=grid.tensor.dtype)
        return grid.turned()._replace(tensor=tensor, sideways=False)

    parts = {name: turned(each) if isinstance(each, Grid) else each for name, each in vars(formula).items()}
    return Decoded.of(Formula(**parts), (COLUMNS, ROWS)).weight("w").transpose()


def in_bands(weight, height):
    width, out = weight.shape[1], np.empty(weight.shape, np.float32)
    with Reader() as reader:
        source = values.Values(weight, reader)
        for top in range(0, len(out), height):
            with reader.frame():
                span = source.span(top * width, min(top + height, len(out)) * width, width)
                band = span.load(reader, span.rows)
                for row in range(0, len(span.rows), 4):
                    band.decode(row, span.factor, out[top : top + height][row : row + 4])
    return out


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("name", "sideways"), [(name, way) for name in FORMULAS for way in (False, True) if not (way and "column" in name)]
)
def test_kernels_alone_give_the_formulas_values(name, sideways, view, monkeypatch):
    formula, (rows, columns) = FORMULAS[name], VIEWS[view]
    with Reader() as reader:
        expected = formula.tile(reader, range(ROWS), range(COLUMNS))[rows][:, columns] * np.float32(0.3)
    weight = stored_sideways(formula) if sideways else Decoded.of(formula, (ROWS, COLUMNS)).weight("w")
    weight = weight.rows(range(ROWS)[rows] if isinstance(rows, slice) else rows).times(0.3)
    weight = weight if isinstance(columns, slice) else weight.columns(columns)

    monkeypatch.setattr(values, "SIDEWAYS_BANDS", 3)
    monkeypatch.setattr(grids, "SLAB_BYTES", 1000)
    monkeypatch.setattr(grids, "SHORT_ROW", 100)
    monkeypatch.delattr(values.Values, "read")
    np.testing.assert_allclose(in_bands(weight, 7), expected, rtol=3e-7)


@pytest.mark.parametrize(
    "formula",
    [
        Formula("INT8", Grid(bits("i1", ROWS, COLUMNS)), scales(1, 20)),
        Formula("INT8", Grid(bits("i1", ROWS, COLUMNS)), scales(1, GROUP), Grid(bits("i1", ROWS, 1), (1, COLUMNS))),
    ],
    ids=["groups that split runs", "zeros in other cells"],
)
def test_other_layouts_are_left_to_numpy(formula):
    with Reader() as reader:
        expected = formula.tile(reader, range(ROWS), range(COLUMNS))
    np.testing.assert_array_equal(in_bands(Decoded.of(formula, (ROWS, COLUMNS)).weight("w"), 7), expected)
