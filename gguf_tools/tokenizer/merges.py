"""BPE merges, as `left right` strings in order of rank."""

from collections.abc import Iterable, Sequence
from itertools import count, pairwise, repeat
from typing import Any

from gguf_tools.errors import SourceError

NEVER_MERGED = -1e9


def read_merges(stored: Any, file: str) -> list[str]:
    """From strings or pairs."""
    if not isinstance(stored, list):
        raise SourceError(f"{file}: has no list of merges. Download it again.")
    try:
        merges = [" ".join(merge) if type(merge) is list else merge for merge in stored]
        if set(map(str.count, merges, repeat(" "))) <= {1}:
            return merges
    except TypeError:
        pass
    raise SourceError(f"{file}: has a merge that is not two tokens without spaces. Download it again.")


def scores_from_merges(tokens: Sequence[str | None], merges: Sequence[str]) -> list[float]:
    """Scores under which SentencePiece's algorithm, which joins the best-scoring pair first, follows the merges."""
    scores = dict.fromkeys(tokens, NEVER_MERGED)
    for rank in reversed(range(len(merges))):
        scores[merges[rank].replace(" ", "")] = -rank
    return [scores[token] for token in tokens]


def out_of_reach(tokens: Iterable[str], merges: Sequence[str]) -> list[str]:
    """The tokens that merging their own characters does not produce. Only these depend on `ignore_merges`."""
    ranks = dict(zip(reversed(merges), count(len(merges), -1), strict=False))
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
