"""What each search tries. A trial costs one pass over the values; the kernels explain the numbers.

The tables of pairs were chosen one row at a time, for the least error on real and on random weights, with and without
importance. A first row that fits the range exactly gives back values that are already on a type's levels.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import gguf
import numpy as np

from gguf_tools.storage import Array
from gguf_tools.weights.nvfp4 import LARGEST_SCALE


class Levels(NamedTuple):
    """What codes stand for, before they are scaled."""

    lowest: np.float32
    highest: np.float32
    uneven: Array  # all of them, unless they are the whole numbers between


class Symmetric(NamedTuple):
    levels: Levels
    reaches: Array
    favour: float = 0


class Signed(NamedTuple):
    levels: Levels
    reaches: Array
    tops: Array
    nudges: Array
    favour: float


class Affine(NamedTuple):
    levels: Levels
    trims: Array


class WithMinimum(NamedTuple):
    levels: Levels
    trims: Array
    most: int
    nudges: Array
    guided_nudges: Array
    favour: float = 0


class Q6K(NamedTuple):
    levels: Levels
    usual: float
    trials: int
    guided_trials: int


class Fp4(NamedTuple):
    smallest_normal: float
    fraction_bits: int
    largest: float
    reach: float
    trials: int


Trials = Symmetric | Signed | Affine | WithMinimum | Q6K | Fp4


def _table(*rows: Any) -> Array:
    return np.array(rows, np.float32)


def _levels(lowest: int, highest: int, uneven: Iterable[int] = ()) -> Levels:
    return Levels(np.float32(lowest), np.float32(highest), _table(*uneven))


_IQ4 = _levels(-127, 113, gguf.quants.IQ4_NL.kvalues)
TRIMS = _table(
    (0, 0), (0.3, -0.1), (-0.15, 0.47), (0.47, -0.15), (0.15, -1), (0.15, 0.3), (-1, -1), (-1.3, 0.15), (0.47, 0.3)
)
N4 = _table((-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5))
SEARCHES: dict[str, Trials] = {
    "Q2_K": WithMinimum(_levels(0, 3), TRIMS, 15, N4, N4, favour=0.25),
    "Q3_K": Signed(
        _levels(-4, 3),
        _table(-4, -4.45, -3.6, -4.9, 3.2, -3.2),
        _table(*np.arange(-32, -29, 0.4)),
        _table(-0.5, 0.5),
        0.25,
    ),
    "Q4_K": WithMinimum(_levels(0, 15), TRIMS, 63, N4, N4),
    "Q5_K": WithMinimum(_levels(0, 31), TRIMS, 63, N4, N4),
    "Q6_K": Q6K(_levels(-32, 31), 118, 10, 14),
    "Q4_0": Symmetric(_levels(-8, 7), _table(*np.arange(-9, -6.4, 0.25)), favour=0.3),
    "Q4_1": Affine(_levels(0, 15), TRIMS),
    "Q5_0": Symmetric(_levels(-16, 15), _table(*np.arange(-17, -13.4, 0.25))),
    "Q5_1": Affine(_levels(0, 31), TRIMS),
    "IQ4_NL": Symmetric(_IQ4, _table(*range(-139, -110, 4), *range(105, 126, 4)), favour=0.3),
    "IQ4_XS": Signed(
        _IQ4, _table(-127, -133, -121, -115, 113, 107, 119), _table(*np.arange(-32, -29, 0.4)), _table(-0.5, 0.5), 0.3
    ),
    "MXFP4": Fp4(smallest_normal=2.0**-126, fraction_bits=0, largest=2.0**64, reach=8, trials=2),
    "NVFP4": Fp4(smallest_normal=2.0**-6, fraction_bits=3, largest=LARGEST_SCALE, reach=7, trials=9),
}
