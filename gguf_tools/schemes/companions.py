"""The small tensors that planning needs. They are read ahead and together, since a checkpoint may have 100,000."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gguf_tools import limits
from gguf_tools.storage import FLOATS, Array, Blob, Reader, StoredTensor
from gguf_tools.storage.tensor import as_float32, load_together
from gguf_tools.weights.integers import BLOCK

Groups = dict[str, dict[str, StoredTensor]]  # weight name → role → tensor
Place = tuple[Blob, int]

CODES = ("weight", "weight_packed", "qweight")
GROUP_TABLES = ("g_idx", "weight_g_idx")
EXPONENTS = ("F8_E8M0", "U8")
INDICES = ("I32", "I64")


class Order(NamedTuple):
    """What matters of a table that gives each column's group."""

    lowest: int
    highest: int
    in_blocks: bool  # no block of 32 columns has two groups
    ascending: bool


@dataclass
class Companions:
    numbers: dict[Place, float] = field(default_factory=dict)
    shapes: dict[Place, list[int]] = field(default_factory=dict)
    orders: dict[Place, Order] = field(default_factory=dict)


def read_companions(groups: Groups) -> Companions:
    companions = Companions()
    tables = (roles[role] for roles in groups.values() for role in GROUP_TABLES if role in roles)
    with Reader() as reader:
        for tensor, stored in load_together(_numbers(groups), reader):
            if tensor.dtype in INDICES:
                companions.shapes[tensor.blob, tensor.offset] = stored.tolist()
                continue
            values = stored if stored.dtype.kind == "f" else as_float32(stored, tensor.dtype)
            for index, value in enumerate(values.tolist()):
                companions.numbers[tensor.blob, tensor.offset + index * stored.itemsize] = value

        latest: dict[int, tuple[bytes, Order]] = {}  # by length: without activation order, tables repeat
        for tensor, table in load_together(filter(_may_be_table, tables), reader):
            content, known = table.tobytes(), latest.get(len(table))
            if known is None or known[0] != content:
                known = latest[len(table)] = content, _order(table)
            companions.orders[tensor.blob, tensor.offset] = known[1]
    return companions


def _numbers(groups: Groups) -> Iterator[StoredTensor]:
    """Every scale that is one number for a matrix, or for each matrix of a stack; and every stated shape."""
    for name, roles in groups.items():
        is_stack = any(len(roles[role].shape) > 2 for role in CODES if role in roles)
        most = 1 if name.rpartition(".")[2] == "weight" and not is_stack else 2 * limits.EXPERTS
        for role, tensor in roles.items():
            if role == "weight_shape":
                if tensor.dtype in INDICES and tensor.shape == (2,):
                    yield tensor
            elif role not in CODES and tensor.dtype in FLOATS + EXPONENTS and tensor.size <= most:
                yield tensor


def _may_be_table(tensor: StoredTensor) -> bool:
    return tensor.dtype in INDICES and len(tensor.shape) == 1 and 0 < tensor.size <= limits.WIDTH


def _order(table: Array) -> Order:
    steps = np.diff(table)
    in_blocks = len(table) % BLOCK == 0 and np.count_nonzero(steps) == np.count_nonzero(steps[BLOCK - 1 :: BLOCK])
    return Order(int(table.min()), int(table.max()), bool(in_blocks), bool((steps >= 0).all()))
