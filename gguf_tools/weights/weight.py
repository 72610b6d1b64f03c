"""A weight and its operations. An operation reads nothing: it only edits the description."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from gguf_tools import limits
from gguf_tools.storage import Array, Reader, StoredTensor
from gguf_tools.weights.encoding import Encoding
from gguf_tools.weights.floats import Plain
from gguf_tools.weights.matrix import ComputedPlane, Matrix, StoredPlane
from gguf_tools.weights.piece import Index, Piece

Selection = range | Sequence[int] | Array


@dataclass(frozen=True, slots=True, eq=False)
class Weight:
    """Its values, in row-major order, are those of its pieces one after another. A vector is a column."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]

    @property
    def name(self) -> str:
        """Of the first stored tensor that it comes from."""
        return self.pieces[0].matrix.name

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        """Each once."""
        return tuple(dict.fromkeys(piece.matrix.encoding for piece in self.pieces))

    def rows(self, selection: Selection) -> "Weight":
        """These items of a vector, or these rows of a matrix or of each matrix in a stack."""
        if len(self.shape) > 2:
            return stack(part.rows(selection) for part in self.unstack())
        index = _index(selection, self.shape[0])
        return Weight((len(index), *self.shape[1:]), _take_rows(self._as_rows(), index))

    def split(self, *heights: int) -> list["Weight"]:
        """Consecutive bands of rows, as of fused projections."""
        starts = [sum(heights[:index]) for index in range(len(heights))]
        return [self.rows(range(start, start + height)) for start, height in zip(starts, heights, strict=True)]

    def columns(self, selection: Selection) -> "Weight":
        index = _index(selection, self.shape[-1])
        return Weight((*self.shape[:-1], len(index)), tuple(piece.take_columns(index) for piece in self._as_rows()))

    def transpose(self) -> "Weight":
        """Swaps the last two axes."""
        if len(self.shape) > 2:
            return stack(part.transpose() for part in self.unstack())
        piece, *others = self._as_rows()
        if others:  # pieces cannot stand side by side
            return computed(self.name, self.shape[::-1], lambda reader: self.load(reader).T)
        return Weight(self.shape[::-1], (piece.transpose(),))

    def unstack(self) -> list["Weight"]:
        count, shape = self.shape[0], self.shape[1:]
        pieces = self._as_rows() if len(shape) > 1 else self._reshaped_whole(self.size).pieces
        height = prod(shape[:-1]) if len(shape) > 1 else shape[0]
        if len(pieces) == count and all(piece.height == height for piece in pieces):
            return [Weight(shape, (piece,)) for piece in pieces]
        return [Weight(shape, _take_rows(pieces, range(i * height, (i + 1) * height))) for i in range(count)]

    def reshape(self, *shape: int) -> "Weight":
        """Keeps the codes if the last axis stays. Otherwise it is for small weights."""
        assert prod(shape) == self.size, (shape, self.shape)
        if min(len(shape), len(self.shape)) > 1 and shape[-1] == self.shape[-1]:
            return Weight(shape, self.pieces)
        return self._reshaped_whole(*shape)

    def times(self, factor: float) -> "Weight":
        pieces = (piece._replace(factor=piece.factor * factor, was_multiplied=True) for piece in self.pieces)
        return Weight(self.shape, tuple(pieces))

    def map(self, function: Callable[[Array], Array]) -> "Weight":
        """A function of a small weight's F32 values that keeps its shape."""
        return computed(self.name, self.shape, lambda reader: function(self.load(reader)))

    def load(self, reader: Reader) -> Array:
        """All values of a small weight, in F32."""
        values, done = np.empty(self.size, np.float32), 0
        for piece in self.pieces:
            with reader.frame():
                for rows in piece.read_values(reader, 0, piece.height, piece.scale):
                    values[done : done + rows.size] = rows.ravel()
                    done += rows.size
        return values.reshape(self.shape)

    def is_copy_of(self, other: "Weight") -> bool:
        """Whether two matrices, as they were stored, have the same bytes. It reads them up to the first difference."""
        ours, theirs = self.pieces[0].matrix, other.pieces[0].matrix
        if any(
            getattr(ours, key) != getattr(theirs, key) for key in ("shape", "encoding", "global_scale", "column_scales")
        ):
            return False
        with Reader() as reader:
            return all(
                isinstance(one, StoredPlane) and isinstance(two, StoredPlane) and one.tensor.equals(two.tensor, reader)
                for one, two in zip(ours.planes, theirs.planes, strict=True)
            )

    def _as_rows(self) -> tuple[Piece, ...]:
        """Pieces whose rows are the weight's. Those of stacked vectors are not."""
        if len(self.shape) == 1 or self.pieces[0].width == self.shape[-1]:
            return self.pieces
        return self._reshaped_whole(*self.shape).pieces

    def _reshaped_whole(self, *shape: int) -> "Weight":
        return computed(self.name, shape, self.load)


def matrix_count(shape: tuple[int, ...]) -> int:
    """In a stack, each has a global scale of its own."""
    return shape[0] if len(shape) == 3 and shape[0] <= limits.EXPERTS else 1


def plain(tensor: StoredTensor) -> Weight:
    """A stored tensor of floats, with a piece for each of its matrices."""
    shape = tensor.shape or (1,)
    is_stack = len(shape) == 3 and shape[1] > 1
    parts = [tensor.at(index) for index in range(shape[0])] if is_stack else [tensor.reshape(*_as_matrix(shape))]
    encoding = Plain(tensor.dtype)
    matrices = (Matrix(tensor.name, _as_matrix(part.shape), encoding, (StoredPlane(part),)) for part in parts)
    return Weight(shape, tuple(map(Piece.whole, matrices)))


def computed(name: str, shape: tuple[int, ...], compute: Callable[[Reader], Array]) -> Weight:
    """Small F32 values that are worked out when they are written. Errors in them are laid at `name`."""
    flat = _as_matrix(shape)
    return Weight(shape, (Piece.whole(Matrix(name, flat, Plain("F32"), (ComputedPlane(compute, flat),))),))


def constant(name: str, values: ArrayLike) -> Weight:
    array = np.atleast_1d(values)
    return computed(name, array.shape, lambda _: array)


def stack(weights: Iterable[Weight]) -> Weight:
    """Along a new first axis."""
    parts = list(weights)
    assert all(part.shape == parts[0].shape for part in parts)
    return Weight((len(parts), *parts[0].shape), tuple(piece for part in parts for piece in part._as_rows()))


def concatenate(weights: Iterable[Weight]) -> Weight:
    """The rows of one after those of another; in stacks, within each matrix."""
    parts = list(weights)
    if len(parts[0].shape) > 2:
        return stack(map(concatenate, zip(*(part.unstack() for part in parts), strict=True)))
    assert all(part.shape[1:] == parts[0].shape[1:] for part in parts)
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return Weight(shape, tuple(piece for part in parts for piece in part._as_rows()))


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    return (shape[0], 1) if len(shape) == 1 else (prod(shape[:-1]), shape[-1])


def _index(selection: Selection, length: int) -> Index:
    if isinstance(selection, range) and selection.step == 1:
        assert 0 <= selection.start < selection.stop <= length, (selection, length)
        return selection
    index = np.asarray(selection, np.intp).ravel()
    assert 0 <= index.min() <= index.max() < length, (index, length)
    return index


def _take_rows(pieces: tuple[Piece, ...], index: Index) -> tuple[Piece, ...]:
    if len(pieces) == 1:
        return (pieces[0].take_rows(index),)
    starts = np.cumsum([0, *(piece.height for piece in pieces)])
    if isinstance(index, range):
        first, last = np.searchsorted(starts, (index.start, index.stop - 1), side="right") - 1
        return tuple(
            piece.take_rows(range(max(index.start - start, 0), min(index.stop - start, piece.height)))
            for piece, start in zip(pieces[first : last + 1], starts[first : last + 1].tolist(), strict=True)
        )
    owners = np.searchsorted(starts, index, side="right") - 1
    runs = np.split(np.arange(len(index)), np.flatnonzero(np.diff(owners)) + 1)
    return tuple(pieces[owners[run[0]]].take_rows(index[run] - starts[owners[run[0]]]) for run in runs)
