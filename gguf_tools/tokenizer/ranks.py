"""tiktoken's kind of vocabulary: byte strings in order of rank, and no merges."""

import binascii
from collections.abc import Iterable

from gguf_tools.errors import SourceError
from gguf_tools.tokenizer.merges import Merges

LONGEST_TOKEN = 1024  # in bytes; the work for a token grows with the square of its length
MERGES_BYTES = 32 << 20

# GPT-2's alphabet: a byte that prints stands for itself, and the others are numbered from U+0100.
_HIDDEN = [*range(33), *range(127, 161), 173]
ALPHABET = "".join(chr(256 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256))


def read_ranked(encoded: Iterable[str | bytes], file: str) -> list[str]:
    """From base64, to the spelling of byte-level BPE."""
    try:
        tokens = [binascii.a2b_base64(text, strict_mode=True).decode("latin-1").translate(ALPHABET) for text in encoded]
    except (TypeError, ValueError):
        raise SourceError(f"{file}: has a token that is not in base64. Download it again.") from None
    if not all(0 < len(token) <= LONGEST_TOKEN for token in tokens):
        raise SourceError(f"{file}: has a token that is empty or over {LONGEST_TOKEN:,} bytes. Download it again.")
    if set(ALPHABET).difference(tokens):
        raise SourceError(f"{file}: lacks the tokens of some single bytes. Download it again.")
    return tokens


def merges_of(tokens: list[str], file: str) -> Merges:
    """tiktoken joins any two neighbours that make a token, so every cut of a token into two others is a merge."""
    ranks = {token: rank for rank, token in enumerate(tokens)}
    merges: list[str] = []
    room = MERGES_BYTES
    for token in tokens:
        lefts = [token[:cut] for cut in range(1, len(token)) if token[cut:] in ranks and token[:cut] in ranks]
        lefts.sort(key=ranks.__getitem__)
        if (room := room - len(lefts) * len(token)) < 0:
            raise SourceError(
                f"{file}: needs over {MERGES_BYTES >> 20} MB of merges, past the limit. Download it again."
            )
        merges += [f"{left} {token[len(left) :]}" for left in lefts]
    return Merges(file).extend(merges)
