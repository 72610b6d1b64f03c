"""A short cut finds what decoding would, and passes nothing that decoding would not."""

from collections import Counter

import numpy as np
import pytest

import gguf_tools
from gguf_tools.checks.verification import tally
from gguf_tools.checks.verification.comparison import compare
from gguf_tools.gguf_file import read_file
from gguf_tools.kernels.calling import Kernel
from gguf_tools.storage import LocalFile
from tests.support.corpus import fixture

CASES = [
    ("llama-modelopt-nvfp4", "NVFP4", "nvfp4_codes"),
    ("qwen2-modelopt-nvfp4", "Q6_K", "nvfp4_in_q6_k"),
    ("llama-ct-mxfp4", "MXFP4", "nibbles"),
    ("gpt_oss-mxfp4", "MXFP4", "nibbles"),
    ("llama-ct-w4a16", "Q4_0", "nibbles"),
    ("llama-ct-w4a16-asym", "Q4_1", "nibbles"),
    ("llama-gptq", "Q4_0", "nibbles"),
    ("qwen2-awq", "Q4_1", "nibbles"),
]


def pair_of_type(kind, source, out, monkeypatch):
    """It can be compared again after the file has changed."""
    monkeypatch.setattr(LocalFile, "check_unchanged", lambda _: None)
    tensors, pairs = read_file(out).tensors, []
    with monkeypatch.context() as patch:
        patch.setattr(f"{compare.__module__}.compare", lambda *both: pairs.append(both[0]) or compare(*both))
        assert gguf_tools.verify(source, out, threads=1).faults == ()
    return next(pair for pair in pairs if tensors[pair.name].type.name == kind)


@pytest.mark.parametrize(("name", "kind", "kernel"), CASES)
def test_with_any_bit_flipped(name, kind, kernel, monkeypatch, out):
    gguf_tools.convert(fixture(name), out, sync=False)
    pair, calls, call = pair_of_type(kind, fixture(name), out, monkeypatch), Counter(), Kernel.__call__
    monkeypatch.setattr(
        Kernel, "__call__", lambda one, *more: calls.update([one.name.split(".")[-1]]) or call(one, *more)
    )

    def outcomes():
        quick = compare(pair, lambda _: None)
        with monkeypatch.context() as patch:
            for short_cut in "measure_kept", "measure_nibbles":
                patch.setattr(tally, short_cut, lambda *_: None)
            return quick, compare(pair, lambda _: None)

    assert compare(pair, lambda _: None).fault is None
    assert (calls[kernel] > 0, calls["measure"]) == (True, 0)
    quick, decoded = outcomes()
    assert quick.nmse == pytest.approx(decoded.nmse, rel=1e-3, abs=1e-13)

    tensor, found = read_file(out).tensors[pair.name], 0
    size, data = tensor.type.block_bytes, np.memmap(out, np.uint8, "r+", tensor.offset, (tensor.nbytes,))
    heads = [*range(8 * 4), *range(8 * (size - 4), 8 * size)]
    for bit in heads + np.random.default_rng(0).integers(8 * size, size=20).tolist():
        place = 37 * size + bit // 8
        data[place] ^= 1 << bit % 8
        quick, decoded = outcomes()
        assert quick.fault == decoded.fault, bit
        found += quick.fault is not None
        data[place] ^= 1 << bit % 8
    assert found > len(heads) / 2
