"""Room for sums in fp16.

A runtime multiplies first and applies the side scale afterwards. Producers stretch a matrix to the top of E4M3, so the
product is thousands of times the true one, and overflows on a GPU that sums in fp16. Halving the E4M3 numbers (NVFP4's
block scales, or FP8's codes) and doubling the side scale mends that, and changes no weight until they turn subnormal.

Each halving is judged by the numbers as they then are. So a matrix that has been through this stays as it is.
"""

from functools import cache

import numpy as np

from gguf_tools.storage import Array

MOST_HALVINGS = 8
SMALL_ENOUGH = 12  # of the largest weight without its side scale
# The NMSE that one halving may add, so that all together add less than 1e-6. In FP8 each adds eight times the last.
TOLERATED_IN_SCALES, TOLERATED_IN_CODES = 1.5e-7, 8e-7
STAYS_NORMAL = 8 * (MOST_HALVINGS + 1)  # the least size that no halving rounds

_EXPONENTS, _FRACTIONS = np.divmod(np.arange(128), 8)
SIZES = (_FRACTIONS / 8 + (_EXPONENTS > 0)) * 2.0 ** (np.maximum(_EXPONENTS, 1) - 7)  # of each code without its sign


def _halved(times: int) -> Array:
    """What each byte becomes. The lowest 16 codes count in equal steps, and a tie goes to the even one."""
    codes = np.arange(128)
    for _ in range(times):
        codes = np.where(codes >= 16, codes - 8, np.rint(codes / 2).astype(int))
    return np.concatenate([codes, codes + 128]).astype(np.uint8)


HALVED = np.stack([_halved(times) for times in range(MOST_HALVINGS + 1)])
_SIZES = SIZES[HALVED[:, :128]]
_ERRORS = (2 * _SIZES[1:] - _SIZES[:-1]) ** 2
_POWERS = 0.5 ** np.arange(MOST_HALVINGS)


def halvings(tally: Array, largest_code: float) -> int:
    """How many a matrix needs and can bear. Each of its E4M3 numbers multiplies codes up to `largest_code`.

    `tally` has how often each size occurs. The number and the sum of large ones that it leaves out may follow.
    """
    counts, present = tally[:128], tally[:128].nonzero()[0]
    needed = _needed(present[-1], largest_code)
    if present[0] >= 8 * (needed + 1):  # all stay normal
        return needed
    others, their_sum = tally[128:] if len(tally) > 128 else (0, 0)
    # By the mean and not the root mean square, or one huge weight would excuse any error in the others.
    energies = (_SIZES[:-1] @ counts + their_sum * _POWERS) ** 2 / (counts.sum() + others)
    is_lossy = _ERRORS @ counts > energies * (TOLERATED_IN_CODES if largest_code == 1 else TOLERATED_IN_SCALES)
    return min(needed, int(is_lossy.argmax())) if is_lossy.any() else needed


@cache
def _needed(largest: int, largest_code: float) -> int:
    return int(np.count_nonzero(_SIZES[:-1, largest] * largest_code >= SMALL_ENOUGH))
