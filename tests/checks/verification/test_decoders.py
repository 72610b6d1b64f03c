"""verify's decoders give the values of the gguf package, whatever the bytes."""

import gguf
import numpy as np
import pytest

from gguf_tools import ggml, kernels
from gguf_tools.checks.verification.bands import NO_LEVELS
from gguf_tools.checks.verification.block_types import LAYOUTS
from gguf_tools.checks.verification.grids import E4M3

HALF = np.float32(0.5)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in ("Q1_0", "Q2_0")])  # which it lacks
def test_blocks_of_random_bytes(name):
    kind, values = ggml.TYPES[name], np.empty((9, 512), np.float32)
    data = np.random.default_rng(0).integers(256, size=(12, kind.bytes_for(512)), dtype=np.uint8)
    blocks = data.reshape(-1, kind.block_bytes)
    if name == "NVFP4":  # verify takes the other scales for damage
        blocks[:, :4] %= 0x7F
    with np.errstate(all="ignore"):
        LAYOUTS[name].band(blocks).decode(3, HALF, values)
        np.testing.assert_array_equal(values, gguf.dequantize(data, kind.id)[3:] * HALF)


def test_every_half():
    words, values = np.arange(1 << 16, dtype=np.uint16).reshape(1, -1), np.empty((1, 1 << 16), np.float32)
    kernels.verify_decoding.halves(words, False, 0, HALF, values)
    halves = words.view(np.float16)
    np.testing.assert_array_equal(values, np.where(np.isfinite(halves), halves, np.nan).astype(np.float32) * HALF)


def test_every_e4m3_with_a_short_last_group():
    codes, values = np.arange(256, dtype=np.uint8).reshape(1, -1), np.empty((1, 256), np.float32)
    scales = np.float32([[1, 2, 3]])
    groups = np.arange(16, dtype=np.uint32) // 6
    kernels.verify_decoding.scaled(codes, NO_LEVELS, scales, 0 * scales, groups, True, HALF, values)
    np.testing.assert_array_equal(values[0], E4M3 * scales.repeat(96)[:256] * HALF)
