"""MXFP4 from OpenAI, ModelOpt, compressed-tensors and transformers."""

from gguf_tools.schemes.companions import EXPONENTS
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.weights import StoredPlane, Weight
from gguf_tools.weights.mxfp4 import BLOCK, Mxfp4

CODES = ("weight", "weight_packed")
SCALES = ("weight_scale", "weight_scale_inv", "scales")
BYTES_PER_SCALE = BLOCK // 2
ENCODING = Mxfp4()


def matches(stored: StoredWeight) -> bool:
    return stored.dtype(*CODES) in ("U8", "I8") and stored.dtype(*SCALES) in EXPONENTS


def read(stored: StoredWeight) -> Weight:
    codes, scales = stored.take(*CODES), stored.take(*SCALES)
    # gpt-oss's blocks are output-major, though the weight that they stand for is input-major.
    in_blocks = len(scales.shape) == 2 and codes.shape == (*scales.shape, BYTES_PER_SCALE)
    if in_blocks:
        codes = codes.reshape(scales.shape[0], scales.shape[1] * BYTES_PER_SCALE)
    shape, sideways = stored.four_bit_layout("MXFP4", codes, scales, BLOCK)
    planes = StoredPlane(codes._replace(dtype="U8"), sideways), StoredPlane(scales, sideways)
    weight = stored.weight(shape, ENCODING, planes)
    return weight.transpose() if in_blocks or sideways else weight
