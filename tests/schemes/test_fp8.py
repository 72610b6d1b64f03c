import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gguf_tools.errors import SourceError, UnsupportedError
from tests.support.weights import decoded, inventory, random_e4m3, recognized, written

F32 = np.float32
GATE_UP, DOWN = "experts.gate_up_proj", "experts.down_proj"


def random_fp8(shape, grid):
    rng = np.random.default_rng(0)
    return random_e4m3(rng, *shape), rng.uniform(1e-4, 1e-2, grid).astype(F32)


def in_blocks(codes, scales, height, width):
    rows, columns = codes.shape[-2:]
    return codes.astype(F32) * scales.repeat(height, -2).repeat(width, -1)[..., :rows, :columns]


@pytest.mark.parametrize(
    ("shape", "block"), [((576, 192), (128, 128)), ((70, 130), (64, 32)), ((3, 70, 130), (64, 32)), ((9, 96), (1, 64))]
)
def test_edge_blocks_may_be_partial(shape, block):
    codes, scales = random_fp8(shape, (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1])))
    weight = recognized({DOWN: codes, f"{DOWN}_scale_inv": scales}, DOWN, weight_block_size=list(block))
    expected = in_blocks(codes, scales, *block)
    assert_array_equal(decoded(weight), expected)
    assert_array_equal(decoded(weight.transpose()), expected.swapaxes(-1, -2))


def test_a_block_size_is_never_found_by_dividing():
    codes, scales = random_fp8((192, 192), (2, 2))
    with pytest.raises(SourceError, match="weight_block_size"):
        recognized({"weight": codes, "weight_scale_inv": scales})


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.float8_e8m0fnu])
@pytest.mark.parametrize("block", [(1, 32), (128, 128)], ids=["MXFP8", "ue8m0"])
def test_scales_may_be_exponents(block, dtype):
    codes, _ = random_fp8((256, 256), ())
    exponents = np.random.default_rng(0).integers(110, 130, (256 // block[0], 256 // block[1]), np.uint8)
    weight = recognized({"weight": codes, "weight_scale": exponents.view(dtype)})
    assert_array_equal(written(weight).values, in_blocks(codes, 2.0 ** (exponents - 127.0), *block))


@pytest.mark.parametrize("grid", [(3, 2, 1), (3, 1, 1)])
def test_fused_gate_and_up_each_keep_their_scale(grid):
    codes, scales = random_fp8((3, 16, 32), grid)
    inputs = F32([0.1, 0.2, 0.3])
    tensors = {GATE_UP: codes, f"{GATE_UP}_scale_inv": scales, f"{GATE_UP}_activation_scale": inputs}
    expected = in_blocks(codes, scales, 16 // grid[1], 32)
    for half, values in zip(recognized(tensors, GATE_UP).split(8, 8), np.split(expected, 2, axis=1), strict=True):
        kept = written(half, "ffn_up_exps", target="latest")
        assert kept.tensor.type.name == "F8_E4M3"
        assert_array_equal(kept.values, values)
        assert_array_equal(kept.sides["input_scale"], inputs)


def test_input_major_experts_keep_their_codes():
    codes, scales = random_fp8((3, 32, 16), (3,))
    weight = recognized({DOWN: codes, f"{DOWN}_weight_scale": scales}, DOWN)
    kept = written(weight.transpose(), "ffn_down_exps", target="latest")
    assert kept.tensor.type.name == "F8_E4M3"
    assert_array_equal(kept.values, codes.astype(F32).swapaxes(1, 2) * scales[:, None, None])


@pytest.mark.parametrize("inner", [24, 32], ids=["oblong", "square"])
def test_fbgemm_scales_llama_4s_experts_by_output(inner):
    gate_up, gate_up_scales = random_fp8((2, 32, 2 * inner), (2, 1, 2 * inner))
    down, down_scales = random_fp8((2, inner, 32), (2, 32, 1))
    dense, dense_scales = random_fp8((32, inner), (32, 1))
    tensors = {GATE_UP: gate_up, f"{GATE_UP}_scale": gate_up_scales, DOWN: down, f"{DOWN}_scale": down_scales}
    tensors |= {"down_proj.weight": dense, "down_proj.weight_scale": dense_scales}
    weights = inventory(tensors, quant_method="fbgemm_fp8").weights
    assert_array_equal(decoded(weights[GATE_UP].transpose()), (gate_up.astype(F32) * gate_up_scales).swapaxes(1, 2))
    assert_array_equal(decoded(weights[DOWN].transpose()), down.astype(F32).swapaxes(1, 2) * down_scales)
    assert_array_equal(decoded(weights["down_proj.weight"]), dense.astype(F32) * dense_scales)


def separate_experts(codes, scales):
    halves = zip(("gate_proj", "up_proj"), np.split(codes, 2, axis=1), strict=True)
    tensors = {f"experts.{index}.{name}.weight": each for name, half in halves for index, each in enumerate(half)}
    return tensors | {f"{GATE_UP}_scale_inv": scales}


def test_stacked_scales_are_dealt_to_separate_experts():
    codes, scales = random_fp8((2, 32, 16), (2, 4, 2))
    weights = inventory(separate_experts(codes, scales), weight_block_size=[8, 8]).weights
    assert_allclose(decoded(weights["experts.1.up_proj.weight"]), in_blocks(codes, scales, 8, 8)[1, 16:])


def test_halves_that_share_a_block_of_scales_are_refused():
    tensors = separate_experts(*random_fp8((2, 28, 16), (2, 4, 2)))
    with pytest.raises(UnsupportedError, match="shares its last block"):
        recognized(tensors, "experts.1.up_proj.weight", weight_block_size=[8, 8])


@pytest.mark.parametrize(
    ("companions", "mention"),
    [
        ({}, "no weight_scale or weight_scale_inv"),
        ({"weight_scale": F32(1), "weight_scale_inv": F32(1)}, "with a weight_scale_inv"),
        ({"weight_scale": F32(1), "weight_zero_point": F32(1)}, "with a weight_zero_point"),
        ({"weight_scale": np.ones(5, F32)}, "has scales that are F32"),
    ],
)
def test_a_missing_or_surplus_companion_is_refused(companions, mention):
    with pytest.raises((SourceError, UnsupportedError), match=mention):
        recognized({"weight": random_fp8((8, 32), ())[0]} | companions)
