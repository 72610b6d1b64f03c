import gguf
import numpy as np
import pytest

from gguf_tools import kernels

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def encode(values):
    blocks = np.empty((len(values), 34), np.uint8)
    return blocks, kernels.q8_0.encode(values, blocks, *(np.empty(len(values), kind) for kind in ("f4", "u2")))


def test_gives_the_bytes_of_the_reference_quantizer():
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((4000, 32)) * 10.0 ** rng.uniform(-12, 5, (4000, 1))).astype(np.float32)
    values[0] = 0
    np.testing.assert_array_equal(encode(values)[0], gguf.quantize(values, Q8_0))


def test_rounds_every_code_and_every_tie_as_the_reference_does():
    halves = np.arange(-254, 255, dtype=np.float32) / 2
    near = np.concatenate([halves, np.nextafter(halves, np.float32(0))])
    values = np.full((len(near), 32), 127, np.float32)
    values[:, 5] = near
    np.testing.assert_array_equal(encode(values)[0], gguf.quantize(values, Q8_0))


@pytest.mark.parametrize("value", [1e7, -np.inf, np.nan])
def test_reports_a_block_that_does_not_fit(value):
    values = np.ones((3, 32), np.float32)
    values[1, 7] = value
    assert encode(values)[1] >= 0x7C00


def test_measures_its_error():
    values = np.random.default_rng(1).standard_normal((50, 32), np.float32)
    blocks, _ = encode(values)
    expected = ((gguf.dequantize(blocks, Q8_0) - values) ** 2).sum(), (values**2).sum()
    assert kernels.q8_0.squared_error(values, blocks) == pytest.approx(expected, rel=1e-4)
