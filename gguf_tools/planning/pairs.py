"""A slot's pair. What the family did to a stored weight's rows is done to B, and what it did to its columns, to A."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from gguf_tools.storage import Array, Reader
from gguf_tools.weights import Piece, Weight, computed, stack
from gguf_tools.weights.merged import Pair, updates_of
from gguf_tools.weights.piece import as_array


def is_adapted(weight: Weight) -> bool:
    return any(map(updates_of, weight.pieces))


def pair_of(weight: Weight, divisors: Sequence[float]) -> Pair:
    """For a stack, a stack of each half. Each matrix has a divisor."""
    matrices = weight.unstack() if len(weight.shape) == 3 else [weight]
    groups = [_groups(matrix) for matrix in matrices]
    rank = max(sum(group.rank for group in each) for each in groups)
    pairs = [_joined(matrix, each, rank) for matrix, each in zip(matrices, groups, strict=True)]
    ups = [pair.up.times(1 / divisor) for pair, divisor in zip(pairs, divisors, strict=True)]
    return (
        Pair(stack(ups), stack(pair.down for pair in pairs)) if len(weight.shape) == 3 else Pair(ups[0], pairs[0].down)
    )


class _Group:
    """Bands of a matrix's rows that share an A."""

    def __init__(self, down: Weight) -> None:
        self.down, self.rank = down, down.shape[0]
        self.ups: dict[int, Weight] = {}  # by their first row


def _groups(matrix: Weight) -> list[_Group]:
    groups: dict[tuple[Weight, bytes], _Group] = {}
    for top, piece in zip(accumulate((each.height for each in matrix.pieces), initial=0), matrix.pieces, strict=False):
        for update in updates_of(piece):
            assert update.pair
            shared, across = (update.pair.up, piece.rows) if piece.transposed else (update.pair.down, piece.columns)
            pair = _part(update.pair, piece)
            groups.setdefault((shared, as_array(across).tobytes()), _Group(pair.down)).ups[top] = pair.up
    return list(groups.values())


def _part(pair: Pair, piece: Piece) -> Pair:
    part = Pair(pair.up.rows(piece.rows).times(piece.factor), pair.down.columns(piece.columns))
    return part.transpose() if piece.transposed else part


def _joined(matrix: Weight, groups: Sequence[_Group], rank: int) -> Pair:
    """Several pairs are one of the sum of their ranks, in which B is zero outside each one's own rows."""
    height, width = matrix.shape
    if [(group.rank, [up.shape[0] for up in group.ups.values()]) for group in groups] == [(rank, [height])]:
        return Pair(groups[0].ups[0], groups[0].down)
    starts = list(accumulate((group.rank for group in groups), initial=0))

    def up(reader: Reader) -> Array:
        values = np.zeros((height, rank), np.float32)
        for group, start in zip(groups, starts, strict=False):
            for top, band in group.ups.items():
                values[top : top + band.shape[0], start : start + group.rank] = band.load(reader)
        return values

    def down(reader: Reader) -> Array:
        return np.concatenate([*(group.down.load(reader) for group in groups), np.zeros((rank - starts[-1], width))])

    return Pair(computed(matrix.name, (height, rank), up), computed(matrix.name, (rank, width), down))
