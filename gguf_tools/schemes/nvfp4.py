"""NVFP4 from ModelOpt and compressed-tensors."""

from gguf_tools.schemes.parts import Parts
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.nvfp4 import SUB_BLOCK, Nvfp4

# The role of the codes says who made them: (the role of the global scale, whether it divides).
PRODUCERS = {"weight": ("weight_scale_2", False), "weight_packed": ("weight_global_scale", True)}
BYTES_PER_SCALE = SUB_BLOCK // 2
ENCODING = Nvfp4()


def matches(parts: Parts) -> bool:
    role = next((role for role in PRODUCERS if parts.dtype(role) == "U8"), None)
    if role is None:
        return False
    codes, scales = parts.tensors[role], parts.tensors.get("weight_scale")
    if scales is None:
        return PRODUCERS[role][0] in parts.tensors
    # Tools without an FP8 type store the same bits as bytes. MXFP4's scales are bytes too, but half as many.
    return scales.dtype == "F8_E4M3" or (scales.dtype == "U8" and scales.size * BYTES_PER_SCALE == codes.size)


def read(parts: Parts) -> Weight:
    role = next(role for role in PRODUCERS if role in parts.tensors)
    global_role, divides = PRODUCERS[role]
    codes, scales = parts.take(role), parts.take("weight_scale")
    global_scale = parts.global_scale(parts.take(global_role), divides=divides)
    if len(codes.shape) != 2 or len(scales.shape) != 2:
        raise parts.damaged(f"has NVFP4 codes that are {codes} and scales that are {scales}")

    # Llama 4's and gpt-oss's experts are stored input-major, and their blocks still run along the inputs.
    sideways = codes.shape == (scales.shape[0] * BYTES_PER_SCALE, scales.shape[1])
    if not sideways and codes.shape != (scales.shape[0], scales.shape[1] * BYTES_PER_SCALE):
        raise parts.unsupported(f"is NVFP4 with codes {codes} and scales {scales}, so not in blocks of {SUB_BLOCK}")
    rows, row_bytes = codes.shape[::-1] if sideways else codes.shape
    planes = StoredPlane(codes, sideways), StoredPlane(scales, sideways)
    weight = parts.weight((rows, 2 * row_bytes), ENCODING, planes, global_scale)
    return weight.transpose() if sideways else weight
