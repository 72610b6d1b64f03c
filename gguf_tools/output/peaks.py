"""Finds the tensors whose values F16 cannot hold."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from gguf_tools import ggml
from gguf_tools.output.chunks import Chunk, chunks
from gguf_tools.output.layout import Layout
from gguf_tools.planning import Method, PlannedTensor
from gguf_tools.progress import Watch, among_threads
from gguf_tools.storage import Reader

LARGEST = float(np.finfo(np.float16).max)
FAINTEST = 2.0**-13  # below such a peak, F16 keeps fewer bits of the usual value than BF16 does


def beyond_f16(tensors: Sequence[PlannedTensor], threads: int, watch: Watch) -> set[str]:
    """Among those that are to be rounded to it. It reads them all."""
    rounded = [tensor for tensor in tensors if tensor.type == ggml.F16 and tensor.method is Method.ENCODED]
    peaks, lock = {tensor.name: 0.0 for tensor in rounded}, threading.Lock()

    def work(share: Iterator[Chunk]) -> None:
        with Reader() as reader, np.errstate(all="ignore"):
            for chunk in share:
                with reader.frame():
                    bands = chunk.piece.read_values(reader, chunk.start, chunk.stop, chunk.piece.scale)
                    peak = max(max(values.max(), -values.min()) for values in bands)
                with lock:
                    name = chunk.forms[0].tensor.name
                    peaks[name] = max(peaks[name], peak)

    among_threads(chunks([Layout({}, rounded)]), work, threads, watch.check)
    return {name for name, peak in peaks.items() if peak > LARGEST or 0 < peak < FAINTEST}
