"""MXFP4 from OpenAI, ModelOpt, compressed-tensors and transformers."""

from gguf_tools.schemes.companions import EXPONENTS
from gguf_tools.schemes.parts import Parts
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.mxfp4 import BLOCK, Mxfp4

CODES = ("weight", "weight_packed")
SCALES = ("weight_scale", "weight_scale_inv", "scales")
BYTES_PER_SCALE = BLOCK // 2
ENCODING = Mxfp4()


def matches(parts: Parts) -> bool:
    return parts.dtype(*CODES) in ("U8", "I8") and parts.dtype(*SCALES) in EXPONENTS


def read(parts: Parts) -> Weight:
    codes, scales = parts.take(*CODES), parts.take(*SCALES)
    # gpt-oss's blocks are output-major, though the weight that they stand for is input-major.
    in_blocks = len(scales.shape) == 2 and codes.shape == (*scales.shape, BYTES_PER_SCALE)
    if in_blocks:
        codes = codes.reshape(scales.shape[0], scales.shape[1] * BYTES_PER_SCALE)
    shape, sideways = parts.four_bit_layout("MXFP4", codes, scales, BLOCK)
    planes = StoredPlane(codes._replace(dtype="U8"), sideways), StoredPlane(scales, sideways)
    weight = parts.weight(shape, ENCODING, planes)
    return weight.transpose() if in_blocks or sideways else weight
