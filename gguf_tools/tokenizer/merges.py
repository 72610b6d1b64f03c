"""BPE merges, in order of rank."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, pairwise, repeat
from operator import add
from typing import Any

import numpy as np
from gguf import GGUFValueType as ValueType

from gguf_tools.errors import SourceError
from gguf_tools.gguf_file import Packed

NEVER_MERGED = -1e9
RUN = 4096
LONGEST_TRIED = 256


class Merges:
    """Half a million strings are slow and large. So these are kept in runs: `left right left right ...` in UTF-8."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._runs: list[bytes] = []
        self._count = 0

    def extend(self, stored: Any) -> "Merges":
        """From a list of pairs, or of `left right` strings."""
        if not isinstance(stored, list):
            raise SourceError(f"{self.file}: has no list of merges. Download it again.")
        try:
            self._runs += (_as_run(stored[start : start + RUN]) for start in range(0, len(stored), RUN))
        except (TypeError, ValueError):
            raise SourceError(
                f"{self.file}: has a merge that is not two tokens without spaces. Download it again."
            ) from None
        self._count += len(stored)
        return self

    def packed(self) -> Packed:
        """As GGUF's array of `left right` strings: each one's length takes the place of the space before it."""
        parts = [struct.pack("<IIQ", ValueType.ARRAY, ValueType.STRING, self._count)]
        for run in self._runs:
            text = np.frombuffer(b" " + run, np.uint8)
            starts = np.flatnonzero(text == ord(" "))[::2]
            lengths = (np.append(starts[1:], len(text)) - starts - 1).astype("<u8")
            room = np.ones(len(text), np.intp)
            room[starts] = 8
            out = text.repeat(room)
            out[(starts + 7 * np.arange(len(starts)))[:, None] + np.arange(8)] = lengths.view(np.uint8).reshape(-1, 8)
            parts.append(out.tobytes())
        return Packed(b"".join(parts))

    def scores(self, tokens: Sequence[str]) -> list[float]:
        """Under these, SentencePiece's algorithm, which joins the best-scoring pair first, follows the merges."""
        scores = dict.fromkeys(tokens, NEVER_MERGED)
        scores.update(zip(chain.from_iterable(map(add, *run) for run in self._backwards()), count(-self._count)))
        return [scores[token] for token in tokens]

    def out_of_reach(self, tokens: Iterable[str]) -> list[str]:
        """The tokens that merging their own characters does not produce. Only these depend on `ignore_merges`."""
        pairs = chain.from_iterable(zip(*run, strict=True) for run in self._backwards())
        ranks = dict(zip(map(" ".join, pairs), count(self._count, -1)))
        return [token for token in tokens if len(token) <= LONGEST_TRIED and not _merges_whole(token, ranks)]

    def _backwards(self) -> Iterator[tuple[list[str], list[str]]]:
        """The left and the right halves of each run. In a dictionary, the first of two equal merges then wins."""
        for run in reversed(self._runs):
            halves = run.decode().split(" ")
            yield halves[-2::-2], halves[::-2]


def _as_run(merges: list[Any]) -> bytes:
    if set(map(type, merges)) == {list} and set(map(len, merges)) == {2}:
        run = " ".join(chain.from_iterable(merges))
    elif set(map(str.count, merges, repeat(" "))) == {1}:
        run = " ".join(merges)
    else:
        raise ValueError
    if run.count(" ") != 2 * len(merges) - 1:
        raise ValueError
    return run.encode()


def _merges_whole(token: str, ranks: dict[str, int]) -> bool:
    pieces = list(token)
    while len(pieces) > 1:
        known = [(ranks[pair], place) for place, pair in enumerate(map(" ".join, pairwise(pieces))) if pair in ranks]
        if not known:
            return False
        _, place = min(known)
        pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
    return True
