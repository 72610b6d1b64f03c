"""NVFP4 from ModelOpt and compressed-tensors."""

from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.nvfp4 import SUB_BLOCK, Nvfp4

# The role of the codes says who made them: (the role of the global scale, whether it divides).
PRODUCERS = {"weight": ("weight_scale_2", False), "weight_packed": ("weight_global_scale", True)}
BYTES_PER_SCALE = SUB_BLOCK // 2
ENCODING = Nvfp4()


def matches(stored: StoredWeight) -> bool:
    if stored.dtype(*PRODUCERS) != "U8":
        return False
    role = _role_of_codes(stored)
    codes, scales = stored.tensors[role], stored.tensors.get("weight_scale")
    if scales is None:
        return PRODUCERS[role][0] in stored.tensors
    # Tools without an FP8 type store the same bits as bytes. MXFP4's scales are bytes too, but half as many.
    return scales.dtype == "F8_E4M3" or (scales.dtype == "U8" and scales.size * BYTES_PER_SCALE == codes.size)


def read(stored: StoredWeight) -> Weight:
    role = _role_of_codes(stored)
    codes, scales = stored.take(role), stored.take("weight_scale")
    global_scale = _global_scale(stored, *PRODUCERS[role])
    shape, sideways = stored.four_bit_layout("NVFP4", codes, scales, SUB_BLOCK)
    planes = StoredPlane(codes, sideways), StoredPlane(scales, sideways)
    weight = stored.weight(shape, ENCODING, planes, global_scale)
    return weight.transpose() if sideways else weight


def _global_scale(stored: StoredWeight, role: str, divides: bool) -> float:
    if "weight_amax" not in stored.tensors:
        return stored.global_scale(stored.take(role), divides=divides)
    peak, denominator = stored.take("weight_amax"), stored.take("weight_outer_scale_denominator")
    return stored.global_scale(peak) * stored.global_scale(denominator, divides=True)


def _role_of_codes(stored: StoredWeight) -> str:
    return "weight" if "weight" in stored.tensors else "weight_packed"
