"""BPE merges, as `left right` strings in order of rank."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from gguf_tools.errors import SourceError

NEVER_MERGED = -1e9


def read_merges(stored: Any, file: str) -> list[str]:
    """From strings or pairs, in place: a large vocabulary has half a million."""
    if not isinstance(stored, list):
        raise SourceError(f"{file}: has no list of merges. Download it again.")
    for rank, merge in enumerate(stored):
        if type(merge) is list and len(merge) == 2 and type(merge[0]) is type(merge[1]) is str:
            merge = stored[rank] = f"{merge[0]} {merge[1]}"
        if type(merge) is not str or merge.count(" ") != 1:
            raise SourceError(f"{file}: its merge number {rank} is not two tokens without spaces. Download it again.")
    return stored


def scores_from_merges(tokens: Sequence[str | None], merges: Sequence[str]) -> list[float]:
    """Scores under which SentencePiece's algorithm, which joins the best-scoring pair first, follows the merges."""
    ranks = {merges[rank].replace(" ", ""): -rank for rank in reversed(range(len(merges)))}
    return [float(ranks.get(token or "", NEVER_MERGED)) for token in tokens]


def out_of_reach(tokens: Iterable[str], merges: Sequence[str]) -> list[str]:
    """The tokens that merging their own characters does not produce. Only these depend on `ignore_merges`."""
    ranks = {merges[rank]: rank for rank in reversed(range(len(merges)))}
    return [token for token in tokens if not _merges_whole(token, ranks)]


def _merges_whole(token: str, ranks: dict[str, int]) -> bool:
    pieces = list(token[:256])
    while len(pieces) > 1:
        known = [(ranks[pair], place) for place, pair in enumerate(map(" ".join, pairwise(pieces))) if pair in ranks]
        if not known:
            return len(token) > 256
        _, place = min(known)
        pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
    return True
