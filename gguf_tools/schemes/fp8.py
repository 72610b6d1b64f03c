"""FP8 E4M3 from ModelOpt, compressed-tensors, transformers and others. Only the config can say that a scale divides."""

from dataclasses import replace

from gguf_tools.schemes.companions import EXPONENTS
from gguf_tools.schemes.grids import find_grid
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import FLOATS, StoredTensor
from gguf_tools.weights import StoredPlane, Weight, concatenate
from gguf_tools.weights.floats import Fp8

SHARDED = (".qkv_proj.weight", ".k_proj.weight")
SHARD_COUNTS = (1, 2, 4, 8)


def matches(stored: StoredWeight) -> bool:
    return stored.dtype("weight") == "F8_E4M3"


def read(stored: StoredWeight) -> Weight:
    codes, scales = stored.take("weight"), stored.take("weight_scale", "weight_scale_inv")
    if len(codes.shape) != 2 or scales.dtype not in FLOATS + EXPONENTS:
        raise stored.unsupported(f"is FP8 with codes {codes} and scales {scales}")
    (rows, columns), divides = codes.shape, stored.declared.fp8_scales_divide
    if scales.size == 1:
        return stored.weight(
            (rows, columns), Fp8(), (StoredPlane(codes),), stored.global_scale(scales, divides=divides)
        )
    if stored.name.endswith("gate_up_proj") and scales.shape == (2, 1) and not stored.declared.blocks and rows % 2 == 0:
        return _in_bands(stored, codes, scales, 2)
    if (shards := _shard_count(stored, rows, scales)) > 1:
        return _in_bands(stored, codes, scales, shards)

    if stored.declared.method == "fbgemm_fp8" and stored.name.endswith("down_proj") and scales.shape == (columns, 1):
        scales = scales.reshape(1, columns)  # Llama 4's experts are input-major, but these scales are not

    grid = find_grid(stored, (rows, columns), scales)
    if "gate_up_proj" in scales.name and not stored.name.endswith("gate_up_proj") and rows % grid.height:
        raise stored.unsupported("shares its last block of scales with the other half of a fused gate_up_proj")
    grain = "channel" if (grid.height, grid.width) in ((1, columns), (rows, 1)) else "block"
    plane = grid.plane(scales, as_scales=True)._replace(divides=divides)
    return stored.weight((rows, columns), Fp8(grid.width, grain), (StoredPlane(codes), plane))


def _shard_count(stored: StoredWeight, rows: int, scales: StoredTensor) -> int:
    """MiMo's attention was quantized on each device by itself, so the blocks begin anew with each one's rows."""
    if not stored.name.endswith(SHARDED) or len(stored.declared.blocks) != 1 or len(scales.shape) != 2:
        return 1
    ((height, _),) = stored.declared.blocks
    even = (count for count in SHARD_COUNTS if rows % count == 0)
    return next((count for count in even if count * -(-rows // count // height) == scales.shape[0]), 1)


def _in_bands(stored: StoredWeight, codes: StoredTensor, scales: StoredTensor, count: int) -> Weight:
    """Equal runs of rows with scales of their own: gate and up in one tensor, or the shards of one projection."""
    bands = []
    for band in range(count):
        own = {"weight": _band(codes, band, count), "weight_scale": _band(scales, band, count)}
        bands.append(replace(stored, tensors=stored.tensors | own))
    weight = concatenate(map(read, bands))
    stored.tensors = bands[0].tensors
    return weight


def _band(tensor: StoredTensor, index: int, count: int) -> StoredTensor:
    rows = tensor.shape[0] // count
    return tensor.narrow(index * rows, (index + 1) * rows)
