"""FP8 E4M3 from ModelOpt, compressed-tensors, transformers and fbgemm. Every scale multiplies, whatever its name."""

from dataclasses import replace

from gguf_tools.errors import SourceError
from gguf_tools.schemes.parts import Parts
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import StoredPlane, Weight, concatenate
from gguf_tools.weights.floats import Fp8

EXPONENTS = ("F8_E8M0", "U8")
USUAL_BLOCK = 128
MX_BLOCK = 32


def matches(parts: Parts) -> bool:
    return parts.dtype("weight") == "F8_E4M3"


def read(parts: Parts) -> Weight:
    codes, scales = parts.take("weight"), parts.take("weight_scale", "weight_scale_inv")
    if len(codes.shape) != 2 or scales.dtype not in FLOATS + EXPONENTS:
        raise parts.unsupported(f"is FP8 with codes {codes} and scales {scales}")
    rows, columns = codes.shape
    if scales.size == 1:
        return parts.weight((rows, columns), Fp8(), (StoredPlane(codes),), parts.global_scale(scales))
    if parts.name.endswith("gate_up_proj") and scales.shape == (2, 1) and not parts.declared.blocks and rows % 2 == 0:
        return _halves(parts, codes, scales)

    grid, (height, width) = _layout(parts, codes, scales)
    if "gate_up_proj" in scales.name and not parts.name.endswith("gate_up_proj") and rows % height:
        raise parts.unsupported("shares its last block of scales with the other half of a fused gate_up_proj")
    grain = "channel" if (height, width) in ((1, columns), (rows, 1)) else "block"
    planes = StoredPlane(codes), StoredPlane(scales.reshape(*grid), repeat=height, as_scales=True)
    return parts.weight((rows, columns), Fp8(width, grain), planes)


def _halves(parts: Parts, codes: StoredTensor, scales: StoredTensor) -> Weight:
    """Gate and up in one tensor, each with a scale of its own."""
    rows = codes.shape[0] // 2
    halves = []
    for half in range(2):
        own = {"weight": codes.narrow(half * rows, (half + 1) * rows), "weight_scale": scales.at(half)}
        halves.append(replace(parts, tensors=parts.tensors | own))
    weight = concatenate(map(read, halves))
    parts.tensors = halves[0].tensors
    return weight


def _layout(parts: Parts, codes: StoredTensor, scales: StoredTensor) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shape of the grid of scales, and of the block that each covers."""
    rows, columns = codes.shape
    if scales.shape in ((rows,), (rows, 1)):
        return (rows, 1), (1, columns)
    if scales.shape == (1, columns):  # per output, of a weight that is stored input-major
        return (1, columns), (rows, 1)

    blocks = set(parts.declared.blocks)
    match scales.shape:
        case (down, 1, across, 1) if rows % down == 0 and columns % across == 0 and not blocks:
            blocks = {(rows // down, columns // across)}
        case (down, 1, across, 1) | (down, across):
            pass
        case _:
            raise parts.damaged(f"has scales that are {scales}, for codes {codes}")
    # Edge blocks may be partial, so dividing the shapes cannot give the block size; it can only confirm a usual one.
    if not blocks and (down * USUAL_BLOCK, across * USUAL_BLOCK) == (rows, columns):
        blocks = {(USUAL_BLOCK, USUAL_BLOCK)}
    if scales.dtype in EXPONENTS and (down, across * MX_BLOCK) == (rows, columns):
        blocks = {(1, MX_BLOCK)}

    fitting = [block for block in blocks if (-(-rows // block[0]), -(-columns // block[1])) == (down, across)]
    if len(fitting) != 1:
        raise SourceError(
            f"{parts.name}: has scales {scales} for codes {codes}, and config.json gives no one block size that fits. "
            "If you know it, pass --set quantization_config.weight_block_size=[ROWS,COLUMNS]."
        )
    return (down, across), fitting[0]
