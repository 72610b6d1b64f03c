"""NVFP4 from ModelOpt and compressed-tensors."""

from gguf_tools.schemes.parts import Parts
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.nvfp4 import SUB_BLOCK, Nvfp4

# The role of the codes says who made them: (the role of the global scale, whether it divides).
PRODUCERS = {"weight": ("weight_scale_2", False), "weight_packed": ("weight_global_scale", True)}
BYTES_PER_SCALE = SUB_BLOCK // 2
ENCODING = Nvfp4()


def matches(parts: Parts) -> bool:
    if parts.dtype(*PRODUCERS) != "U8":
        return False
    role = _role_of_codes(parts)
    codes, scales = parts.tensors[role], parts.tensors.get("weight_scale")
    if scales is None:
        return PRODUCERS[role][0] in parts.tensors
    # Tools without an FP8 type store the same bits as bytes. MXFP4's scales are bytes too, but half as many.
    return scales.dtype == "F8_E4M3" or (scales.dtype == "U8" and scales.size * BYTES_PER_SCALE == codes.size)


def read(parts: Parts) -> Weight:
    role = _role_of_codes(parts)
    global_role, divides = PRODUCERS[role]
    codes, scales = parts.take(role), parts.take("weight_scale")
    global_scale = parts.global_scale(parts.take(global_role), divides=divides)
    shape, sideways = parts.four_bit_layout("NVFP4", codes, scales, SUB_BLOCK)
    planes = StoredPlane(codes, sideways), StoredPlane(scales, sideways)
    weight = parts.weight(shape, ENCODING, planes, global_scale)
    return weight.transpose() if sideways else weight


def _role_of_codes(parts: Parts) -> str:
    return "weight" if "weight" in parts.tensors else "weight_packed"
