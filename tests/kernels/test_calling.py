"""Arguments and results on their way to and from compiled code."""

import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from gguf_tools.kernels.jit import kernel


@kernel
def corner(array, factor):
    return array[-1, -1] * factor


@kernel
def clear(array):
    array[0] = 0


def test_follows_each_arrays_type_and_strides():
    array = np.arange(24, dtype=np.int16).reshape(4, 6)
    for each in array, array[:3, :5:2], array.T[::-1], array.astype(np.float32):
        assert corner(each, 3) == each[-1, -1] * 3


def test_passes_and_returns_numbers_of_each_width():
    numbers = True, 0.1, np.uint8(200), np.float32(0.1), np.int16(-3), np.uint64(2**63 - 1), -(2**62) - 1
    assert kernel(lambda a, b, c, d, e, f, g: (a, b, c, d, e, f, g))(*numbers) == numbers


@pytest.mark.parametrize("argument", [None, "text", [1], np.zeros(1, ">f4"), np.zeros(1, object)])
def test_refuses_what_is_no_number_or_array(argument):
    with pytest.raises(TypeError):
        clear(argument)


def test_refuses_to_write_to_a_constant_array_or_to_miscount_arguments():
    assert clear(np.ones(1, np.uint8)) is None
    with pytest.raises(TypingError):
        clear(np.frombuffer(b"1", np.uint8))
    with pytest.raises(TypeError):
        clear(np.ones(1, np.uint8), 1)


def test_an_exception_is_not_lost():
    last = kernel(lambda step: len(range(0, 8, step)))
    assert last(2) == 4
    with pytest.raises(RuntimeError, match="raised an exception"):
        last(0)


def test_other_threads_run_meanwhile():
    @kernel
    def count_until_told(state, patience):
        while state[0] == 0 and state[1] < patience:
            state[state[2]] += 1  # LLVM cannot know which item this is, and so reads the others again

    state = np.array([0, 0, 1])
    with ThreadPoolExecutor() as pool:
        counting = pool.submit(count_until_told, state, 10**10)
        while not state[1] and not counting.done():
            time.sleep(0.001)
        state[0] = 1
        counting.result()
    assert 0 < state[1] < 10**10


def test_a_programs_own_numba_works_between_kernels():
    assert kernel(lambda one, two: min(one, two))(1, 2) == 1
    assert numba.njit(lambda one, two: np.full(2, min(one, two)).sum())(3, 4) == 6
    with pytest.raises(ZeroDivisionError):
        numba.njit(lambda one: 1 // one)(0)
    assert kernel(lambda one, two: min(one, two) + 1)(1, 2) == 2
