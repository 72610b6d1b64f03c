"""Where the searched types keep their codes and scales."""

from typing import NamedTuple

import numpy as np

from gguf_tools import ggml
from gguf_tools.storage import Array

D, DMIN, MULTIPLE, MINIMUM = range(4)  # the planes of a search's `heads`
WORD = 8


class Field(NamedTuple):
    """The same bits of up to eight bytes that follow each other, both in a plane and in the block."""

    plane: int
    start: int  # in the block
    size: int = 2  # an fp16's
    first: int = 0  # among the block's bytes in the plane
    bits: int = 8
    shift: int = 0  # of the bits in the plane
    rise: int = 0  # and in the block


class Weave(NamedTuple):
    """Some bits of every code. Bytes are filled with those of codes that lie `run` apart, from the low bits up."""

    start: int
    run: int = 16
    bits: int = 4
    shift: int = 0


class Layout(NamedTuple):
    sub_block: int  # the values that share a scale
    fields: Array  # as `kernels.blocks.write_fields` takes them
    weaves: list[Weave]
    fifth_bits: int | None  # where they start, if they follow each other


def _layout(
    name: str, sub_block: int, fields: list[Field], *weaves: Weave, fifth_bits: int | None = None
) -> tuple[str, Layout]:
    kind, rows = ggml.TYPES[name], []
    for field in fields:
        stride = kind.block_values // sub_block * (2 if field.plane in (D, DMIN) else 1)
        mask = int.from_bytes(bytes([(1 << field.bits) - 1] * field.size), "little", signed=field.size == WORD)
        place = min(field.start, kind.block_bytes - WORD)  # no word reaches beyond its block
        rows.append(
            (field.plane, field.first, stride, field.shift, mask, place, 8 * (field.start - place) + field.rise)
        )
    return name, Layout(sub_block, np.array(rows, np.int64), list(weaves), fifth_bits)


_Q2_K = [
    *(Field(MULTIPLE, k, 8, first=k, bits=4) for k in (0, 8)),
    *(Field(MINIMUM, k, 8, first=k, bits=4, rise=4) for k in (0, 8)),
    Field(D, 80),
    Field(DMIN, 82),
]
_Q3_K = [
    *(Field(MULTIPLE, 96, 8, first=8 * k, bits=4, rise=4 * k) for k in range(2)),
    *(Field(MULTIPLE, 104, 4, first=4 * k, bits=2, shift=4, rise=2 * k) for k in range(4)),
    Field(D, 108),
]
_Q4_K = [
    Field(D, 0),
    Field(DMIN, 2),
    Field(MULTIPLE, 4, 4, bits=6),
    Field(MULTIPLE, 4, 4, first=4, bits=2, shift=4, rise=6),
    Field(MINIMUM, 8, 4, bits=6),
    Field(MINIMUM, 8, 4, first=4, bits=2, shift=4, rise=6),
    Field(MULTIPLE, 12, 4, first=4, bits=4),
    Field(MINIMUM, 12, 4, first=4, bits=4, rise=4),
]
_Q6_K = [Field(MULTIPLE, 192, 8), Field(MULTIPLE, 200, 8, first=8), Field(D, 208)]
_IQ4_XS = [
    Field(D, 0),
    *(Field(MULTIPLE, 2 + k // 4, 1, first=k, bits=2, shift=4, rise=2 * (k % 4)) for k in range(8)),
    *(Field(MULTIPLE, 4 + k // 2, 1, first=k, bits=4, rise=4 * (k % 2)) for k in range(8)),
]

LAYOUTS = dict(
    [
        _layout("Q2_K", 16, _Q2_K, Weave(16, 32, bits=2)),
        _layout("Q3_K", 16, _Q3_K, Weave(32, 32, bits=2), Weave(0, 32, bits=1, shift=2)),
        _layout("Q4_K", 32, _Q4_K, Weave(16, 32)),
        _layout("Q5_K", 32, _Q4_K, Weave(48, 32), Weave(16, 32, bits=1, shift=4)),
        _layout("Q6_K", 16, _Q6_K, Weave(0, 64), Weave(128, 32, bits=2, shift=4)),
        _layout("Q4_0", 32, [Field(D, 0)], Weave(2)),
        _layout("Q4_1", 32, [Field(D, 0), Field(DMIN, 2)], Weave(4)),
        _layout("Q5_0", 32, [Field(D, 0)], Weave(6), fifth_bits=2),
        _layout("Q5_1", 32, [Field(D, 0), Field(DMIN, 2)], Weave(8), fifth_bits=4),
        _layout("IQ4_NL", 32, [Field(D, 0)], Weave(2)),
        _layout("IQ4_XS", 32, _IQ4_XS, Weave(8)),
        _layout("MXFP4", 32, [Field(MULTIPLE, 0, 1)], Weave(1)),
        _layout("NVFP4", 16, [Field(MULTIPLE, 0, 4)], Weave(4, 8)),
    ]
)
