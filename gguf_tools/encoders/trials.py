"""What each search tries. A trial costs one pass over the values; the kernels explain the numbers.

The tables were tuned for the least error on real and on random weights. A first row that fits the range exactly gives
back values that are already on a type's levels.
"""

from collections.abc import Iterable
from itertools import pairwise, product
from typing import Any, NamedTuple

import gguf
import numpy as np

from gguf_tools.storage import Array
from gguf_tools.weights.nvfp4 import LARGEST_SCALE


class Levels(NamedTuple):
    """What codes stand for, before they are scaled."""

    lowest: np.float32
    highest: np.float32
    uneven: Array  # each border and the level above it, unless the levels are the whole numbers between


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
    favour: float = 0


class Q6K(NamedTuple):
    levels: Levels
    usual: float
    trials: int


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
    borders = _table(*(((below + above) / 2, above) for below, above in pairwise(uneven)))
    return Levels(np.float32(lowest), np.float32(highest), borders.reshape(-1, 2))


_IQ4 = _levels(-127, 113, gguf.quants.IQ4_NL.kvalues)
_IQ4_REACHES = _table(-127, -133, -121, -115, 113, 107, 119)
_FOUR_BITS = _table(
    (0, 0), (0.4, 0.2), (-0.2, 0.45), (0.45, -0.15), (0.15, -1.05), (0.1, 0.4), (-0.1, -0.8),
    (-1, -1), (-1.3, 0.15), (0.2, -0.15), (0.47, 0.47), (-0.25, 0.15),
)  # fmt: skip
_FIVE_BITS = _table(
    (0, 0), (0.25, -0.15), (-0.25, 0.25), (-0.85, -0.9), (0.05, -0.9),
    (-1.3, 0.15), (0.15, 0.4), (0.47, 0), (0.15, -1.3),
)  # fmt: skip
_TWO_BITS = _table((0, 0), (0.47, 0.47), (0.47, 0), (0, 0.47), (0.25, 0.25), (0.25, -0.25), (-0.25, 0.25))
_AROUND = _table(-0.49, 0.49)  # the whole numbers on either side, or the one that is hit
_TOPS = _table(*np.arange(-32, -29, 0.4))
_SQUARE = _table(*product(_AROUND, _AROUND))

SEARCHES: dict[str, Trials] = {
    "Q2_K": WithMinimum(_levels(0, 3), _TWO_BITS, 15, _SQUARE, favour=0.25),
    "Q3_K": Signed(_levels(-4, 3), _table(-4, -4.5, -3.5, 3.2), _TOPS[:2], _AROUND, favour=0.25),
    "Q4_K": WithMinimum(_levels(0, 15), _FOUR_BITS[:7], 63, _SQUARE),
    "Q5_K": WithMinimum(_levels(0, 31), _FIVE_BITS[:5], 63, _SQUARE),
    "Q6_K": Q6K(_levels(-32, 31), usual=118, trials=11),
    "Q4_0": Symmetric(_levels(-8, 7), _table(*np.arange(-9, -6.4, 0.25)), favour=0.3),
    "Q4_1": Affine(_levels(0, 15), _FOUR_BITS[:9]),
    "Q5_0": Symmetric(_levels(-16, 15), _table(*np.arange(-17, -13.4, 0.25))),
    "Q5_1": Affine(_levels(0, 31), _FIVE_BITS[:7]),
    "IQ4_NL": Symmetric(_IQ4, _IQ4_REACHES, favour=0.3),
    "IQ4_XS": Signed(_IQ4, _IQ4_REACHES, _TOPS, _AROUND, favour=0.3),
    "MXFP4": Fp4(smallest_normal=2.0**-126, fraction_bits=0, largest=2.0**64, reach=8, trials=2),
    "NVFP4": Fp4(smallest_normal=2.0**-6, fraction_bits=3, largest=LARGEST_SCALE, reach=7, trials=9),
}

# With importance, a few columns may outweigh the rest a thousandfold. It takes more trials to come close to them.
_OBLONG = _table(*product((0, -1, 1), _AROUND))
_FURTHER: dict[str, dict[str, Any]] = {
    "Q2_K": {"nudges": _OBLONG},
    "Q3_K": {"reaches": _table(-4, -4.45, -3.6, -4.9, 3.2, -3.2), "tops": _TOPS},
    "Q4_K": {"trims": _FOUR_BITS, "nudges": _OBLONG},
    "Q5_K": {"trims": _FIVE_BITS, "nudges": _OBLONG},
    "Q6_K": {"usual": 112, "trials": 17},
}
GUIDED = {name: trials._replace(**_FURTHER.get(name, {})) for name, trials in SEARCHES.items()}

HEAVY = 10  # times the mean importance, from which on a sub-block gets the search of `kernels.refining`
WIDER = {WithMinimum: (8, 12), Q6K: (64, 0)}  # the multiples and minimums that are tried to either side there
