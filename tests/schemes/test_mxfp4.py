import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gguf_tools.errors import SourceError, UnsupportedError
from tests.support.files import nvfp4_values
from tests.support.weights import decoded, recognized, written

RNG = np.random.default_rng(0)
CODES = RNG.integers(256, size=(3, 10, 48), dtype=np.uint8)
EXPONENTS = RNG.integers(100, 140, (3, 10, 3), np.uint8)
EXPONENTS[0, 0] = 0, 1, 252
VALUES = nvfp4_values(CODES, EXPONENTS.view(ml_dtypes.float8_e8m0fnu).repeat(2, axis=-1))
NAME = "experts.gate_up_proj"


@pytest.mark.parametrize(
    "tensors",
    [
        {"weight": CODES[0], "weight_scale": EXPONENTS[0]},
        {"weight_packed": CODES[0], "weight_scale": EXPONENTS[0]},
        {"weight": CODES[0].view(np.int8), "weight_scale_inv": EXPONENTS[0].view(ml_dtypes.float8_e8m0fnu)},
    ],
    ids=["ModelOpt", "compressed-tensors", "transformers"],
)
def test_it_is_repacked_bit_for_bit(tensors):
    weight = recognized(tensors)
    kept = written(weight, target="portable")
    assert kept.tensor.type.name == "MXFP4"
    assert_array_equal(kept.values, VALUES[0])
    assert_array_equal(decoded(weight), VALUES[0])


@pytest.mark.parametrize(
    "tensors",
    [
        {f"{NAME}_blocks": CODES.reshape(3, 10, 3, 16), f"{NAME}_scales": EXPONENTS},
        {NAME: CODES.swapaxes(1, 2), f"{NAME}_weight_scale": EXPONENTS.swapaxes(1, 2)},
    ],
    ids=["blocks", "input-major"],
)
def test_fused_experts_have_the_shape_of_unquantized_ones(tensors):
    weight = recognized(tensors, NAME)
    assert_array_equal(decoded(weight), VALUES.swapaxes(1, 2))
    up = written(weight.transpose().rows(range(1, 10, 2)), "ffn_up_exps")
    assert up.tensor.type.name == "MXFP4"
    assert_array_equal(up.values, VALUES[:, 1::2])


def test_a_scale_that_is_nan_is_refused():
    with pytest.raises(SourceError, match="NaN"):
        written(recognized({"weight": CODES[0], "weight_scale": np.full((10, 3), 255, np.uint8)}))


def test_another_block_size_is_refused():
    with pytest.raises(UnsupportedError, match="not in blocks of 32"):
        recognized({"weight": CODES[0], "weight_scale": EXPONENTS[0, :, :2]})
