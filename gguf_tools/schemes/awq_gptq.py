"""AutoAWQ's GEMM layout and GPTQ's. Both store a weight input-major, in 32-bit words, under the same names."""

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.schemes.companions import Groups
from gguf_tools.schemes.grids import find_grid
from gguf_tools.schemes.integers import BITS, WORD, column_groups, integer_weight
from gguf_tools.schemes.stored_weight import StoredWeight
from gguf_tools.storage import FLOATS, Reader
from gguf_tools.storage.tensor import as_float32, load_together
from gguf_tools.weights import Plane, StoredPlane, Weight
from gguf_tools.weights.packing import PackedColumns, PackedRows

AWQ_SHIFTS: tuple[int, ...] = (0, 16, 4, 20, 8, 24, 12, 28)  # a word holds its rows in the order 0 2 4 6 1 3 5 7


def matches(stored: StoredWeight) -> bool:
    return "qweight" in stored.tensors


def read(stored: StoredWeight) -> Weight:
    declared = stored.declared
    if declared.method not in ("awq", "gptq"):
        raise SourceError(
            f"{stored.name}: is AWQ or GPTQ, but config.json does not say so, and only it tells how the zero points "
            "are stored. Use the config that belongs to these weights."
        )
    words, scales, zeros = stored.take("qweight"), stored.take("scales"), stored.take("qzeros")
    found = f"qweight {words}, scales {scales} and qzeros {zeros}"
    is_matrices = len(words.shape) == len(scales.shape) == len(zeros.shape) == 2
    if not is_matrices or (words.dtype, zeros.dtype) != ("I32", "I32") or scales.dtype not in FLOATS:
        raise stored.unsupported(f"is {declared.method.upper()} with {found}")

    count, rows = scales.shape
    bits, rest = divmod(WORD * zeros.shape[1], rows)
    is_awq = declared.method == "awq"
    if rest or zeros.shape[0] != count or words.shape[1] != (zeros.shape[1] if is_awq else rows):
        raise stored.damaged(f"has {found}, which is not the layout of {declared.method.upper()}")
    if bits not in ((4,) if is_awq else BITS) or (is_awq and words.shape[0] % 2):
        raise stored.unsupported(f"is {declared.method.upper()} of {bits} bits with {found}")

    codes: Plane
    if is_awq:
        columns, shifts = words.shape[0], AWQ_SHIFTS
        codes = PackedRows(StoredPlane(words, sideways=True), shifts, as_nibbles=True)
    else:
        columns, shifts = words.shape[0] * WORD // bits, tuple(range(0, WORD, bits))
        codes = PackedColumns(StoredPlane(words, sideways=True))
    planes = (
        codes,
        StoredPlane(scales, sideways=True, as_scales=True),
        PackedRows(StoredPlane(zeros, sideways=True), shifts, minus_one=declared.zeros_minus_one),
    )
    if "g_idx" in stored.tensors:
        size = 0
    elif count > 1 and declared.needs_group_tables:
        raise stored.damaged("has no g_idx, though config.json says that its columns are in activation order")
    else:
        size = find_grid(stored, (rows, columns), scales.reshape(rows, count)).width
    groups = column_groups(stored, columns, count, size)
    return integer_weight(stored, (rows, columns), bits, declared.symmetric is True, planes, groups)


def zero_biases(groups: Groups) -> list[str]:
    """Older AutoGPTQ gives every layer that it quantizes a bias, whether or not the model has one."""
    names = (name.removesuffix("weight") + "bias" for name, roles in groups.items() if "qweight" in roles)
    biases = {groups[name]["weight"]: name for name in names if name in groups}
    small = (bias for bias in biases if bias.dtype in FLOATS and 0 < bias.size <= limits.WIDTH)
    with Reader() as reader:
        return [biases[bias] for bias, data in load_together(small, reader) if not as_float32(data, bias.dtype).any()]
