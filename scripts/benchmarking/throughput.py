"""Each kernel on one thread, on as much data as it gets at a time."""

import time
import timeit

import numpy as np

from gguf_tools import ggml
from gguf_tools.encoders.rounding import ENCODERS
from gguf_tools.encoders.searches import search
from gguf_tools.encoders.trials import SEARCHES
from gguf_tools.storage import Reader
from gguf_tools.weights.floats import Fp8, Plain
from gguf_tools.weights.integers import Integers
from gguf_tools.weights.mxfp4 import Mxfp4
from gguf_tools.weights.nvfp4 import Nvfp4
from gguf_tools.weights.piece import CACHED_VALUES

WIDTH = 4096


def measure():
    """Billions of weights a second."""
    rng, reader = np.random.default_rng(0), Reader()
    shape = CACHED_VALUES // WIDTH, WIDTH
    values, out = rng.standard_normal(shape, np.float32) * np.float32(0.02), np.empty(shape, np.float32)
    nvfp4 = (
        rng.integers(0, 256, (shape[0], WIDTH // 2), np.uint8),
        rng.integers(0x58, 0x7E, (shape[0], WIDTH // 16), np.uint8),
    )
    blocks = shape[0], WIDTH // 32
    bands = {
        Plain("BF16"): ((values.view(np.uint32) >> 16).astype(np.uint16),),
        Plain("F16"): (values.astype(np.float16),),
        Fp8(128, "block"): (rng.integers(0, 0x7F, shape, np.uint8), np.ones((shape[0], WIDTH // 128), np.float32)),
        Nvfp4(): nvfp4,
        Mxfp4(): (nvfp4[0], np.full(blocks, 120, np.uint8)),
        Integers(4, True): (nvfp4[0], np.full(blocks, 0.01, np.float32), np.full(blocks, 8, np.uint8)),
    }
    importance = rng.lognormal(size=WIDTH).astype(np.float32)
    folded = np.empty(Nvfp4.folded_type.bytes_for(*shape), np.uint8)

    def rate(function, *arguments):
        def call():
            with reader.frame():
                function(*arguments)

        call()
        return values.size * 20 / min(timeit.repeat(call, timer=time.thread_time, number=20, repeat=10)) / 1e9

    rates = {f"Repack {each.name}": rate(each.repack, band, reader) for each, band in bands.items() if each.is_compact}
    rates["Fold NVFP4 into Q6_K"] = rate(Nvfp4().fold, nvfp4, 2e-4, folded, reader)
    for encoding, band in bands.items():
        rates[f"Decode {encoding.name}"] = rate(encoding.decode, band, 1.0, out)
    ordered = Integers(4, True, in_blocks=False, activation_order=True)
    groups = rng.permutation(np.arange(WIDTH, dtype=np.uint32) // 32)[None]
    rates[f"Decode {ordered.name}"] = rate(ordered.decode, (*bands[Integers(4, True)], groups), 1.0, out)
    for kind, encode in ENCODERS.items():
        rates[f"Encode {kind}"] = rate(encode, values.ravel(), np.empty(kind.bytes_for(*shape), np.uint8))
    for kind in map(ggml.TYPES.get, SEARCHES):
        searched = np.empty(kind.bytes_for(*shape), np.uint8)
        rates[f"Search {kind}"] = rate(search, kind, values, None, searched, reader)
        rates[f"Search {kind}, with importance"] = rate(search, kind, values, importance, searched, reader)
    return rates
