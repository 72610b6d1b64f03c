"""Whether a file's products may overflow on a GPU that sums in fp16."""

from collections.abc import Iterator

import numpy as np

from gguf_tools.gguf_file import Header
from gguf_tools.sources.gguf_model import read_weight
from gguf_tools.storage import Reader
from gguf_tools.targets.builds import known_builds
from gguf_tools.weights import Piece
from gguf_tools.weights.headroom import SIZES, halvings

SAMPLE_VALUES, BAND_VALUES = 1 << 14, 1 << 22
WORTH_A_REPAIR = 2  # halvings


def exposure_notes(header: Header, scales: dict[str, list[float]]) -> Iterator[str]:
    """A few rows of each matrix tell whether it is worth reading whole, and one exposed matrix of a type is enough."""
    exposed: dict[str, str] = {}
    with Reader() as reader:
        for name, values in scales.items():
            kind = header.tensors[name].type.name
            whole = read_weight(header.tensors[name], {})
            piece = whole.pieces[0].take_rows(range(whole.shape[-2]))  # of a stack, the first matrix
            if kind in exposed or not piece.matrix.encoding.e4m3 or values[0] >= 1:
                continue
            heights = SAMPLE_VALUES // piece.width + 1, piece.height
            if all(_halvings(piece, rows, reader) >= WORTH_A_REPAIR for rows in heights):
                exposed[kind] = name
    for kind, name in exposed.items():
        builds = " and ".join(build.name for build in known_builds() if kind in build.features - build.wide_sums)
        yield (
            f"Its {kind} weights, such as {name}, are exposed to overflow: on {builds}, a GPU that sums in fp16 can "
            "give nonsense. Converting the file for such a build gives them headroom: gguf-convert OLD.gguf NEW.gguf"
        )


def _halvings(piece: Piece, rows: int, reader: Reader) -> int:
    """With numpy alone: loading numba would take longer than all of `inspect`."""
    place, rows, step = piece.matrix.encoding.e4m3, min(rows, piece.height), BAND_VALUES // piece.width + 1
    assert place
    counts = np.zeros(len(SIZES))
    for start in range(0, rows, step):
        with reader.frame():
            (data,) = piece.read_codes(reader, start, min(start + step, rows), place.plane)
            numbers = data.reshape(-1, place.period)[:, :4] if place.period > 4 else data
            counts += np.bincount(numbers.ravel() & 0x7F, minlength=len(SIZES))
    return halvings(counts, place.largest_code)
