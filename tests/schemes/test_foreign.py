import numpy as np
import pytest

from gguf_tools.errors import UnsupportedError
from gguf_tools.schemes import read_quantization_config
from gguf_tools.storage import Folder, Settings
from tests.support.weights import inventory, recognized

BYTES, FLOATS = np.zeros((8, 8), np.uint8), np.ones((16, 1), np.float32)


@pytest.mark.parametrize(
    ("settings", "mention"),
    [
        ({"quant_method": "bitsandbytes"}, r"bitsandbytes.*dequantize\(\)"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "exl2"}, "EXL2.*Convert the model's BF16"),
        ({"quant_method": "exl3"}, "EXL3"),
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv.*GEMM"),
        ({"quant_method": "awq", "backend": "llm-awq"}, "llm-awq"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "is_marlin_format": True}, "is_marlin_format"),
        ({"format": "marlin-24"}, "marlin-24"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "bitmask"),
        ({"transform_config": {"config_groups": {"R1": {"type": "hadamard"}}}}, "rotations"),
    ],
)
def test_the_config_gives_it_away(settings, mention):
    with pytest.raises(UnsupportedError, match=mention):
        inventory({}, **settings)


def test_mlx_has_a_key_of_its_own():
    with pytest.raises(UnsupportedError, match=r"MLX.*mlx_lm\.convert --dequantize"):
        read_quantization_config(
            Folder("model", "model", {}), Settings({"quantization": {"bits": 4}}, "config.json"), {}
        )


@pytest.mark.parametrize(
    ("tensors", "mention"),
    [
        ({"up.weight": BYTES, "up.weight.absmax": FLOATS}, "bitsandbytes"),
        ({"up.weight": BYTES.view(np.int8), "up.SCB": FLOATS}, "bitsandbytes"),
        ({"up.weight": BYTES.view(np.uint32), "up.scales": FLOATS, "up.biases": FLOATS}, "MLX"),
        ({"up.q_weight": BYTES.view(np.int32)}, "EXL2"),
        ({"up.trellis": BYTES.view(np.int16)}, "EXL3"),
        ({"up.weight": BYTES, "up.weight_scale": FLOATS}, "W4A16_AWQ"),
    ],
)
def test_the_tensors_give_it_away(tensors, mention):
    with pytest.raises(UnsupportedError, match=mention):
        recognized(tensors, "up.weight")
