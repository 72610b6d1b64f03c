"""Compares tensors with their sources, and names what is wrong with each."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gguf_tools import ggml
from gguf_tools.checks.verification.pairing import Pair
from gguf_tools.checks.verification.planes import decoded
from gguf_tools.checks.verification.tally import Outliers, Tally
from gguf_tools.checks.verification.tolerance import Tolerance, bits_of
from gguf_tools.checks.verification.values import BAND_VALUES, Values
from gguf_tools.errors import CancelledError, some_of
from gguf_tools.findings import Fault
from gguf_tools.progress import Watch, on_threads
from gguf_tools.storage import FLOATS, Array, Reader
from gguf_tools.weights.headroom import MOST_HALVINGS
from gguf_tools.weights.merged import updates_of

SAMPLE_VALUES = 2048  # by which an expert is recognized
SMALLEST_E4M3 = 2.0**-9
DECODED, COMPUTED = 1e-6, 1e-5  # relative errors of F32 arithmetic: a few products, or exponentials and powers


class Outcome(NamedTuple):
    type: str
    nmse: float  # of its worst matrix
    fault: Fault | None


def compare(pair: Pair, advance: Callable[[int], None]) -> Outcome:
    """`advance` hears of each so many values."""
    with Reader() as reader, np.errstate(all="ignore"):
        return _Comparison(pair, reader).run(advance)


class _Comparison:
    def __init__(self, pair: Pair, reader: Reader) -> None:
        self.name, self.reader, shape = pair.name, reader, pair.found.shape
        self.expected, self.found = Values(pair.expected, reader), Values(pair.found, reader)
        self.count = shape[0] if len(shape) == 3 and min(shape[1:]) > 1 else 1  # of matrices
        self.size, self.width = pair.found.size // self.count, shape[-1]
        self.tolerance = _tolerance(pair)

    def run(self, advance: Callable[[int], None]) -> Outcome:
        step = max(1, BAND_VALUES // self.width) * self.width
        tallies = [Tally(self.tolerance, self.width) for _ in range(self.count)]
        for index, tally in enumerate(tallies):
            for start in range(index * self.size, (index + 1) * self.size, step):
                stop = min(start + step, (index + 1) * self.size)
                with self.reader.frame():
                    expected, found = (side.span(start, stop, self.width) for side in (self.expected, self.found))
                    tally.add(expected, found, self.reader)
                advance(stop - start)
            if not math.isfinite(tally.expected):
                raise self.expected.piece_at(index * self.size).matrix.damaged("holds NaN or infinite values")

        fault = None
        if wrong := [index for index, tally in enumerate(tallies) if not tally.is_sound]:
            kind, detail = self._diagnose(wrong[0], tallies[wrong[0]])
            if self.count > 1:
                others = f" (also wrong: {some_of(wrong[1:], 8)})" if wrong[1:] else ""
                detail = f"expert {wrong[0]} {detail}{others}"
            fault = Fault(self.name, kind, detail)
        return Outcome(self.tolerance.kind.name, max(tally.nmse for tally in tallies), fault)

    def _diagnose(self, index: int, tally: Tally) -> tuple[str, str]:
        if tally.not_finite.values:
            if not math.isfinite(scale := self.found.piece_at(index * self.size).scale):
                return "not finite", f"has a scale of {scale} (NaN or infinity)"
            return "not finite", f"holds NaN, infinity or an invalid block scale: {self._where(tally.not_finite)}"
        if not tally.found:
            return "wrong values", "is all zeros"
        outliers = tally.outliers
        is_local = 0 < outliers.blocks <= max(1, tally.blocks // 20) and tally.size > 1
        is_scaled = tally.is_off_scale or abs(tally.ratio - 1) ** 2 > tally.nmse / 2
        is_scaled |= tally.nmse > self.tolerance.nmse > 0.5  # so coarse that the ratio alone tells little
        if is_scaled and not is_local and tally.unexplained <= self.tolerance.nmse:
            return self._wrong_scale(index, tally.ratio)
        if (other := self._lookalike(index)) not in (None, index):
            return "experts swapped", f"holds the weights of expert {other}"
        if is_local:
            return "damaged bytes", f"differs in places, as after a flipped byte: {self._where(outliers)}"
        if tally.nmse > 0.1 and math.isclose(tally.found, tally.expected, rel_tol=self.tolerance.nmse):
            return "wrong order", f"has values of the right size in the wrong places (NMSE {tally.nmse:.2g})"
        where = f": {self._where(outliers)}" if outliers.values else ""
        return (
            "wrong values",
            f"is further from the source than {self.tolerance.kind} explains (NMSE {tally.nmse:.2g}){where}",
        )

    def _wrong_scale(self, index: int, ratio: float) -> tuple[str, str]:
        detail = f"is {ratio:.4g} times the source"
        scale, written = (values.piece_at(index * self.size).scale for values in (self.expected, self.found))

        def is_near(factor: float) -> bool:
            return abs(ratio - factor) < min(0.01 + self.tolerance.nmse, abs(factor - 1) / 4) * abs(factor)

        halvings = 0 if self.expected.piece_at(index * self.size).matrix.global_scale is None else MOST_HALVINGS
        shifts = [scale * 2**times for times in range(halvings + 1)] if scale else []  # for headroom
        if any(is_near(1 / shifted) for shifted in (shifts if written == 1 else shifts[:1])):
            return "scale missing", f"{detail}, whose scale is {scale:.4g}"
        # A side tensor that was squared holds a power of two as well.
        if is_near(scale) or is_near(written) or (written > 0 and is_near(math.sqrt(written))):
            return "scale applied twice", f"{detail}, and so is its scale"
        if any(is_near(shifted**-2) for shifted in shifts):
            return "scale inverted", f"{detail}, whose scale is {scale:.4g}"
        for other in range(self.count):
            theirs = self.expected.piece_at(other * self.size).scale
            if theirs != scale and any(math.isclose(written / each, theirs / scale, rel_tol=1e-6) for each in shifts):
                return "experts swapped", f"has the scale of expert {other}, and so {detail}"
        return "wrong scale", detail

    def _lookalike(self, index: int) -> int | None:
        """The expert of the source that this one of the file begins like, whatever its scale."""

        def direction(values: Values, expert: int) -> Array:
            sample = values.read(expert * self.size, expert * self.size + min(self.size, SAMPLE_VALUES))
            return np.asarray(sample / np.linalg.norm(sample.astype(np.float64)))

        sample = direction(self.found, index)
        likeness = np.nan_to_num([sample @ direction(self.expected, expert) for expert in range(self.count)])
        return int(likeness.argmax()) if 1 - likeness.max() ** 2 <= self.tolerance.nmse else None

    def _where(self, outliers: Outliers) -> str:
        assert outliers.first
        position, expected, found = outliers.first
        row, column = divmod(position, self.width)
        others = f", and {outliers.values - 1:,} more" if outliers.values > 1 else ""
        return f"row {row}, column {column} is {found:.7g}, not {expected:.7g}{others}"


def _tolerance(pair: Pair) -> Tolerance:
    def schemes(side: int) -> set[str]:
        planes = (decoded(piece.matrix) for piece in (pair.expected, pair.found)[side].pieces)
        return {plane.scheme if plane else "" for plane in planes}

    source = schemes(0)
    is_copy = source.issubset(FLOATS) and all(piece.scale == 1 for piece in (*pair.expected.pieces, *pair.found.pieces))
    # Tensors that were joined may differ in type. The coarsest sets the bar.
    kind = min(
        (ggml.TYPES[name] for name in schemes(1) if name), key=lambda kind: kind.bytes_for(256), default=ggml.F32
    )
    earlier = min((kind for kind in pair.earlier if {kind.name} != source), key=bits_of, default=None)
    arithmetic = 0 if is_copy else COMPUTED if "" in source else DECODED
    is_a_sum = any(map(updates_of, pair.expected.pieces))
    return Tolerance(kind, source, arithmetic, _shift_step(pair, source, kind), earlier, pair.is_weighted, is_a_sum)


def _shift_step(pair: Pair, source: set[str], kind: ggml.TensorType) -> float:
    stated, written = (max(abs(piece.scale) for piece in side.pieces) for side in (pair.expected, pair.found))
    for name, largest_code in ("NVFP4", 6), ("F8_E4M3", 1):
        if source == {name} == {kind.name} and written != 1:
            return largest_code * SMALLEST_E4M3 * max(stated, written)
        if source == {name} and ggml.TYPES[name] in pair.earlier:  # by how much is no longer known
            return largest_code * SMALLEST_E4M3 * stated * (1 << MOST_HALVINGS)
    return 0


def compare_all(pairs: Sequence[Pair], size: int, threads: int, watch: Watch) -> list[Outcome]:
    """Progress is told as a share of `size`."""
    done, total = [0] * len(pairs), max(1, sum(pair.found.size for pair in pairs))
    queue, outcomes = iter(range(len(pairs))), {}

    def work(stop: threading.Event) -> None:
        def advance(count: int) -> None:
            if stop.is_set():
                raise CancelledError
            done[index] += count

        for index in queue:
            outcomes[index] = compare(pairs[index], advance)

    watch.tick(0, size)
    on_threads(work, threads, lambda: watch.tick(min(size * sum(done) // total, size - 1), size))
    watch.tick(size, size)
    return [outcomes[index] for index in range(len(pairs))]
