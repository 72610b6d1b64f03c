"""Measures what each type would lose of a tensor, on a few bands of its rows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import gguf
import numpy as np

from gguf_tools import ggml
from gguf_tools.encoders.libggml import GgmlQuantizer
from gguf_tools.encoders.rounding import ENCODERS
from gguf_tools.encoders.searches import search
from gguf_tools.output_types import FROM_GGML
from gguf_tools.planning.imatrix import read_sums, relative_importance
from gguf_tools.storage import Array, Reader, StoredTensor
from gguf_tools.weights import OutOfRangeError, Piece, Weight

GOLDEN = 0.618034  # steps of it spread evenly, yet follow no period of heads, and make no stream read ahead
WINDOW = 256  # columns of a band, where they are stored as rows
HEDGE = 0.15  # the share of the error that counts all columns alike: other texts use other columns


class Effort(NamedTuple):
    """For each tensor. It depends only on their number, so a stream gives the bytes of a local run."""

    values: int
    bands: int  # each is a request, on a hub

    @classmethod
    def among(cls, tensors: int) -> "Effort":
        count = max(1, tensors)
        return cls(min(max((1 << 23) // count, 1 << 12), 1 << 15), min(max(2048 // count, 1), 8))


class Band(NamedTuple):
    rows: Array
    importance: Array | None


class Measures(NamedTuple):
    errors: dict[ggml.TensorType, float]  # relative, and squared; without the types that cannot hold the values
    loudness: float | None  # the mean square of its inputs, times a count that a slot's layers share


def measure(
    weight: Weight,
    entry: StoredTensor | None,
    kinds: Sequence[ggml.TensorType],
    effort: Effort,
    quantizer: GgmlQuantizer | None,
    reader: Reader,
) -> Measures:
    sums = read_sums(entry, reader) if entry else None
    bands = _joined(list(_bands(weight, sums, effort, reader)))
    weights = [_column_weights(band) for band in bands]
    squares = [np.square(band.rows, dtype=np.float64).sum(axis=0) for band in bands]
    # Sensitivity follows the plain energy in some slots and the weighted one in others.
    energy = (sum(each.sum() for each in squares) * sum(map(np.dot, squares, weights))) ** 0.5
    errors = {}
    for kind in kinds:
        try:
            misses = [_misses(kind, band, quantizer, reader) for band in bands]
        except OutOfRangeError:
            continue
        errors[kind] = float(sum(map(np.dot, misses, weights)) / energy) if energy else 0.0
    return Measures(errors, None if sums is None else float(sums.mean(dtype=np.float64)))


def _bands(weight: Weight, sums: Array | None, effort: Effort, reader: Reader) -> Iterator[Band]:
    """Each lies within one piece and one matrix."""
    ends, height = list(accumulate(piece.height for piece in weight.pieces)), weight.shape[-2]
    is_sideways = _upright(weight.pieces[0]).transposed
    count = min(effort.bands, 2 if is_sideways else ends[-1])
    for number in range(count):
        place = (0.5 + number * GOLDEN) % 1
        row = int(place * ends[-1])
        index = bisect_right(ends, row)
        piece, columns = _upright(weight.pieces[index]), range(weight.shape[-1])
        if piece.transposed and piece.width > WINDOW:
            left = int(place * (piece.width // WINDOW)) * WINDOW
            piece = piece.take_columns(columns := range(left, left + WINDOW))
        start = row - ends[index] + piece.height
        length = min(max(1, effort.values // (count * piece.width)), ends[index] - row, height - row % height)
        with reader.frame():
            parts = piece.read_values(reader, start, start + length, piece.scale)
            rows = np.concatenate([part.copy() for part in parts])
        importance = None if sums is None else relative_importance(sums[row // height])
        yield Band(rows, None if importance is None else importance[columns.start : columns.stop])


def _upright(piece: Piece) -> Piece:
    """The same values, as a transpose if they are stored as one. Then a few columns cost only a short read."""
    turned = piece.matrix.turned() if piece.matrix.planes[0].sideways and not piece.transposed else None
    return piece._replace(matrix=turned, rows=piece.columns, columns=piece.rows, transposed=True) if turned else piece


def _joined(bands: list[Band]) -> list[Band]:
    """Those that are guided alike go through a kernel together."""
    groups: dict[tuple[int, bytes], list[Band]] = {}
    for band in bands:
        guide = b"" if band.importance is None else band.importance.tobytes()
        groups.setdefault((band.rows.shape[1], guide), []).append(band)
    return [Band(np.concatenate([band.rows for band in group]), group[0].importance) for group in groups.values()]


def _column_weights(band: Band) -> Array:
    if band.importance is None:
        return np.ones(band.rows.shape[1])
    return np.asarray(HEDGE + (1 - HEDGE) * band.importance / band.importance.mean(dtype=np.float64))


def _misses(kind: ggml.TensorType, band: Band, quantizer: GgmlQuantizer | None, reader: Reader) -> Array:
    """The sum of squared errors in each column."""
    with reader.frame():
        blocks = reader.array((kind.bytes_for(band.rows.size),), np.uint8)
        if kind in ENCODERS:
            ENCODERS[kind](band.rows.ravel(), blocks)
        else:
            (quantizer if quantizer and kind.name in FROM_GGML else search)(kind, *band, blocks, reader, 0)
        rounded = gguf.dequantize(blocks, gguf.GGMLQuantizationType(kind.id)).reshape(band.rows.shape)
        return np.asarray(np.square(rounded - band.rows, dtype=np.float64).sum(axis=0))
