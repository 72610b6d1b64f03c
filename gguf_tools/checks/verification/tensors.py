"""Compares tensors on threads."""

import threading
from collections.abc import Sequence

from gguf_tools.checks.verification.comparison import Outcome, compare
from gguf_tools.checks.verification.pairing import Pair
from gguf_tools.errors import CancelledError
from gguf_tools.progress import Watch, on_threads


def compare_all(pairs: Sequence[Pair], size: int, threads: int, watch: Watch) -> list[Outcome]:
    """Progress is told as a share of `size`."""
    done, total = [0] * len(pairs), max(1, sum(pair.found.size for pair in pairs))
    queue, outcomes = iter(range(len(pairs))), {}

    def work(stop: threading.Event) -> None:
        def advance(count: int) -> None:
            if stop.is_set():
                raise CancelledError
            done[index] += count

        for index in queue:
            outcomes[index] = compare(pairs[index], advance)

    watch.tick(0, size)
    on_threads(work, threads, lambda: watch.tick(min(size * sum(done) // total, size - 1), size))
    watch.tick(size, size)
    return [outcomes[index] for index in range(len(pairs))]
