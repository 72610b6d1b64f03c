"""Compares tensors on threads, while the calling thread reports progress and stays free to be interrupted."""

import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import partial

from gguf_tools.output import Watch
from gguf_tools.verification.comparison import Outcome, compare
from gguf_tools.verification.pairing import Pair

TICK = 0.1  # seconds between reports


def compare_all(pairs: Sequence[Pair], size: int, threads: int, watch: Watch) -> list[Outcome]:
    """Progress is told as a share of `size`."""
    done, total = [0] * len(pairs), max(1, sum(pair.found.size for pair in pairs))
    stopped = threading.Event()

    def advance(index: int, count: int) -> None:
        if stopped.is_set():
            raise CancelledError
        done[index] += count

    watch.tick(0, size)
    pool = ThreadPoolExecutor(threads, "gguf-tools")
    try:
        outcomes = []
        for future in [pool.submit(compare, pair, partial(advance, index)) for index, pair in enumerate(pairs)]:
            while not wait([future], TICK).done:
                watch.tick(min(size * sum(done) // total, size - 1), size)
            watch.check()
            outcomes.append(future.result())
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
    watch.tick(size, size)
    return outcomes
