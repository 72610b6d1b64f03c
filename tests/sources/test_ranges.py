import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gguf_tools.sources.hub.ranges import RangeStream

DATA = np.random.default_rng(0).bytes(1 << 18)


class Counted(RangeStream):
    """With a hub that sends at most 50 kB at a time."""

    label, size, requests = "file", len(DATA), 0

    def __init__(self):
        super().__init__(self)

    def _request(self, start, buffer):
        self.requests += 1
        part = DATA[start : start + min(len(buffer), 50_000)]
        buffer[: len(part)] = part
        return len(part)

    def read(self, start, size):
        buffer = bytearray(size)
        self.seek(start)
        return buffer[: self.readinto(memoryview(buffer))]


runs = st.tuples(st.integers(0, len(DATA)), st.integers(1, 9000), st.integers(1, 9000), st.integers(1, 20))


@given(st.lists(runs, max_size=5))
def test_any_reads_give_the_files_bytes(runs):
    stream = Counted()
    for first, stride, size, count in runs:
        for start in range(first, first + count * stride, stride):
            assert stream.read(start, size) == DATA[start : start + size]


def test_a_column_of_a_matrix_takes_few_requests():
    stream = Counted()
    for start in range(0, len(DATA), 256):
        stream.read(start, 16)
    assert stream.requests < 20
