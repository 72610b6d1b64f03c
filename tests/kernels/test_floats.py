"""Every code of every small float, against numpy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

from gguf_tools import ggml, kernels
from gguf_tools.encoders.rounding import ERRORS

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16)
FORMATS = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}


def finite_values(dtype):
    with np.errstate(invalid="ignore"):
        values = EVERY_HALF.view(dtype).astype(np.float32)
    return EVERY_HALF[np.isfinite(values)], values[np.isfinite(values)]


@pytest.mark.parametrize("name", FORMATS)
def test_widens_every_finite_code(name):
    codes, expected = finite_values(FORMATS[name])
    values = np.empty_like(expected)
    getattr(kernels.floats, f"from_{name}")(codes, np.float32(0.5), values)
    assert values.tobytes() == (expected * np.float32(0.5)).tobytes()


@pytest.mark.parametrize("name", FORMATS)
def test_rounds_at_and_around_every_code_and_every_tie(name):
    exact = np.unique(finite_values(FORMATS[name])[1])
    ties = (exact[:-1].astype(np.float64) / 2 + exact[1:] / 2).astype(np.float32)
    values = np.concatenate([exact, [np.float32(-0.0)], ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    codes = np.empty(len(values), np.uint16)
    largest = getattr(kernels.floats, f"to_{name}")(values, codes)
    np.testing.assert_array_equal(codes, values.astype(FORMATS[name]).view(np.uint16))
    assert largest == (codes & 0x7FFF).max()


@pytest.mark.parametrize(
    ("name", "value", "infinity"),
    [
        ("f16", 65520, 0x7C00),
        ("f16", -1e30, 0x7C00),
        ("f16", np.nan, 0x7C00),
        ("bf16", -3.4e38, 0x7F80),
        ("bf16", np.nan, 0x7F80),
    ],
)
def test_reports_what_does_not_fit(name, value, infinity):
    values = np.array([1] * 40 + [value], np.float32)
    assert getattr(kernels.floats, f"to_{name}")(values, np.empty(41, np.uint16)) >= infinity


def test_decodes_every_fp8_code_with_a_ragged_last_block():
    codes = np.setdiff1d(np.arange(256), (0x7F, 0xFF)).astype(np.uint8).reshape(2, 127)
    scales = np.array([[1, 3, 5], [7, 9, 11]], np.float32)
    values = np.empty(codes.shape, np.float32)
    kernels.fp8.decode(codes, scales, 50, np.float32(0.25), values)
    expected = codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32) * scales.repeat(50, axis=1)[:, :127] / 4
    assert values.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("size", "spread"), [(4096, 1), (4096, 1e-6), (4096, 1e-25), (100, 1)])
@pytest.mark.parametrize("name", FORMATS)
def test_measures_the_error_of_rounding(name, size, spread):
    values = np.random.default_rng(0).normal(0, spread, size).astype(np.float32)
    rounded, exact = values.astype(FORMATS[name]), values.astype(np.float64)
    expected = np.square(rounded.astype(np.float64) - exact).sum(), np.square(exact).sum()
    assert ERRORS[ggml.TYPES[name.upper()]](values, rounded.view(np.uint8)) == pytest.approx(expected, rel=1e-4, abs=0)
