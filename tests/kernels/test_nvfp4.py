"""The NVFP4 kernels, through their encoding, against gguf.quants and ml_dtypes."""

import gguf
import ml_dtypes
import numpy as np
import pytest

from gguf_tools.storage import Reader
from gguf_tools.weights import OutOfRangeError
from gguf_tools.weights.ggml_blocks import Nvfp4Blocks
from gguf_tools.weights.nvfp4 import Nvfp4
from tests.support.files import nvfp4_values
from tests.support.runtimes import nmse

TYPES = gguf.GGMLQuantizationType


def every_code_under_every_scale():
    """A row for each scale, with every pair of codes in each of a sub-block's eight bytes."""
    codes = (np.arange(256)[:, None] + 37 * np.arange(8)).astype(np.uint8).ravel()
    return np.tile(codes, (127, 1)), np.arange(127, dtype=np.uint8)[:, None].repeat(256, axis=1)


def random_band(lowest, highest=0x7E):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (64, 256), np.uint8), rng.integers(lowest, highest + 1, (64, 32), np.uint8)


def values_of(band):
    return nvfp4_values(band[0], band[1].view(ml_dtypes.float8_e4m3fn))


def fold(band, scale):
    out = np.empty(values_of(band).size // 256 * 210, np.uint8)
    loss = Nvfp4().fold(band, scale, out, Reader())
    return gguf.dequantize(out.reshape(len(band[0]), -1), TYPES.Q6_K), loss


@pytest.mark.parametrize("band", [every_code_under_every_scale(), random_band(0)])
def test_decodes_and_repacks_every_code(band):
    expected = values_of(band)
    values = np.empty_like(expected)
    Nvfp4().decode(band, 0.5, values)
    assert values.tobytes() == (expected / 2).tobytes()

    blocks = Nvfp4().repack((band[0].copy(), band[1]), Reader())[0].reshape(len(values), -1)
    np.testing.assert_array_equal(gguf.dequantize(blocks, TYPES.NVFP4), expected)
    Nvfp4Blocks().decode((blocks,), 1, values)
    assert values.tobytes() == expected.tobytes()


@pytest.mark.parametrize("scale", [2.0**-3, -(2.0**-3)])
def test_folds_every_code_exactly_where_d_is_exact(scale):
    band = every_code_under_every_scale()
    values, loss = fold(band, scale)
    np.testing.assert_array_equal(values, values_of(band) * scale)
    assert loss.error == 0


def test_folds_five_octaves_of_scales_exactly():
    band = random_band(0x58)
    np.testing.assert_array_equal(fold(band, 2.0**-12)[0], values_of(band) * 2.0**-12)


@pytest.mark.parametrize(
    ("lowest", "scale", "bar"),
    [(0x68, 3.1e-4, 2.5e-7), (0x68, 1.3e-6, 4e-5), (0x30, 3.1e-4, 1e-4)],
    ids=["usual", "subnormal d", "ten octaves"],
)
def test_folds_with_the_small_error_that_it_reports(lowest, scale, bar):
    band = random_band(lowest)
    values, loss = fold(band, scale)
    error = nmse(values, values_of(band).astype(np.float64) * scale)
    assert error <= bar
    assert loss.error / loss.energy == pytest.approx(error, rel=0.02)


def test_the_scale_of_an_empty_sub_block_costs_nothing():
    codes, scales = random_band(0x10, 0x20)
    codes[:, :8], scales[:, 0] = 0, 0x7E
    np.testing.assert_array_equal(fold((codes, scales), 1.0)[0], values_of((codes, scales)))


def test_folds_a_zero_scale_to_zeros():
    assert not fold(random_band(0), 0.0)[0].any()


def test_refuses_to_fold_what_q6_k_cannot_hold():
    with pytest.raises(OutOfRangeError):
        fold(random_band(0x70), 1e6)
