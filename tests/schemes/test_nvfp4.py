import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.weights import stack
from tests.support.files import nvfp4_values
from tests.support.weights import decoded, inventory, random_e4m3, recognized, written

F32 = np.float32
GLOBALS = F32([1e-4, 2e-4, 5e-4])


def random_nvfp4(*shape):
    rng = np.random.default_rng(0)
    codes = rng.integers(256, size=(*shape[:-1], shape[-1] // 2), dtype=np.uint8)
    return codes, abs(random_e4m3(rng, *shape[:-1], shape[-1] // 16))


CODES, SCALES = random_nvfp4(8, 128)
MODELOPT = {"weight": CODES, "weight_scale": SCALES, "weight_scale_2": F32(1e-4)}


@pytest.mark.parametrize(
    "tensors",
    [
        MODELOPT,
        MODELOPT | {"weight_scale": SCALES.view(np.uint8)},
        {"weight_packed": CODES, "weight_scale": SCALES, "weight_global_scale": F32([1e4])},
    ],
    ids=["multiplier", "scales as bytes", "divisor"],
)
def test_each_spelling_gives_the_same_values(tensors):
    assert_allclose(decoded(recognized(tensors)), nvfp4_values(CODES, SCALES) * 1e-4, rtol=1e-6)


@pytest.mark.parametrize("global_scale", [GLOBALS, F32(3e-4)], ids=["each", "shared"])
@pytest.mark.parametrize("input_major", [False, True])
def test_fused_experts_keep_their_codes_and_their_own_scales(input_major, global_scale):
    codes, scales = random_nvfp4(3, 12, 128)
    turn = (lambda stored: stored.swapaxes(1, 2)) if input_major else (lambda stored: stored)
    name = "experts.gate_up_proj"
    weight = recognized(
        {name: turn(codes), f"{name}_weight_scale": turn(scales), f"{name}_weight_scale_2": global_scale}, name
    )
    expected = nvfp4_values(codes, scales) * global_scale.reshape(-1, 1, 1)
    assert_allclose(decoded(weight), turn(expected), rtol=1e-6)

    up = written((weight.transpose() if input_major else weight).rows(range(6, 12)), "ffn_up_exps")
    assert up.tensor.type.name == "NVFP4"
    assert_array_equal(up.values, expected[:, 6:])


@pytest.mark.parametrize("unreached", [0, np.inf, np.nan])
def test_an_expert_that_calibration_never_reached_is_converted(unreached):
    tensors = {
        f"mlp.experts.{index}.up_proj.{role}": values
        for index, input_scale in enumerate([0.5, unreached])
        for role, values in (MODELOPT | {"input_scale": F32(input_scale)}).items()
    }
    experts = written(stack(inventory(tensors).weights.values()), "ffn_up_exps")
    assert_array_equal(experts.sides["input_scale"], [0.5, 1])
    assert_array_equal(experts.values[1], nvfp4_values(CODES, SCALES) * F32(1e-4))


def test_experts_in_different_schemes_are_each_decoded_by_their_own():
    fp8 = random_e4m3(np.random.default_rng(1), 8, 128)
    weights = recognized(MODELOPT), recognized({"weight": fp8, "weight_scale": F32(0.01)})
    experts = written(stack(weights), "ffn_up_exps", outtype="f32")
    assert (experts.tensor.fate, experts.sides) == ("folded", {})
    assert_allclose(experts.values, [nvfp4_values(CODES, SCALES) * 1e-4, fp8.astype(F32) * 0.01], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "mention"),
    [
        ({"weight_scale_2": None}, SourceError, "no weight_scale_2"),
        ({"weight_scale": None}, SourceError, "no weight_scale,"),
        ({"weight": None}, SourceError, "is missing"),
        ({"weight_scale_2": F32([1, 2])}, SourceError, "where one float belongs"),
        ({"weight_scale_2": F32(-1)}, SourceError, "global scale of -1"),
        ({"input_scale": F32(np.nan)}, SourceError, "input_scale of nan"),
        ({"pre_quant_scale": np.ones(64, F32)}, SourceError, "for 128 columns"),
        ({"weight_global_scale": F32([2])}, UnsupportedError, "with a weight_global_scale"),
        ({"svdquant_lora_a": np.ones((2, 128), F32)}, UnsupportedError, "svdquant_lora_a"),
        ({"weight_scale": SCALES[:, ::2]}, UnsupportedError, "not in blocks of 16"),
    ],
)
def test_a_missing_or_surplus_companion_is_refused(changes, error, mention):
    with pytest.raises(error, match=mention):
        recognized({role: values for role, values in (MODELOPT | changes).items() if values is not None})


def test_a_stack_needs_a_scale_for_each_expert():
    codes, scales = random_nvfp4(4, 8, 64)
    with pytest.raises(SourceError, match="for 4 experts"):
        recognized({"up_proj": codes, "up_proj_weight_scale": scales, "up_proj_weight_scale_2": GLOBALS}, "up_proj")
