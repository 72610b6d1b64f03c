"""Fits a Unigram vocabulary, from either file, to llama.cpp's form of that algorithm."""

import unicodedata

import numpy as np
from gguf import TokenType

from gguf_tools.errors import SourceError, UnsupportedError, some_of
from gguf_tools.tokenizer.vocabulary import BYTE_TOKENS, Vocabulary

ALGORITHM = "t5"
UNKNOWN_PENALTY = 10  # below the lowest score, for a character that has no piece


def fit(vocabulary: Vocabulary, scores: list[float], character_map: bytes, collapses_spaces: bool) -> None:
    """`character_map` is SentencePiece's precompiled normalizer. It may be empty."""
    if TokenType.UNKNOWN not in vocabulary.types.values():
        raise UnsupportedError(
            f"{vocabulary.file}: has no unknown token, which llama.cpp's Unigram needs. "
            "If the model has such a tokenizer, pass --tokenizer DIR."
        )
    vocabulary.model, vocabulary.scores, vocabulary.is_byte_level = ALGORITHM, scores, False
    vocabulary.keys["remove_extra_whitespaces"] = collapses_spaces
    if character_map:
        _check_map(character_map, vocabulary.file)
        vocabulary.keys["precompiled_charsmap"] = np.frombuffer(character_map, np.uint8)
    if collapses_spaces and not vocabulary.add_space_prefix:
        vocabulary.warn_of_other_ids("at the start of a text, where llama.cpp puts a space")
    if TokenType.BYTE in vocabulary.types.values():
        _spell_out_ascii(vocabulary, scores)
        vocabulary.warn_of_other_ids("at characters that have no token: llama.cpp takes them as unknown, not as bytes")


def keep_spacing_after_own_pieces(vocabulary: Vocabulary, scores: list[float], normalizes: bool) -> None:
    """llama.cpp starts a new text after a user-defined token. An ordinary one with the best score does as well."""
    left = []
    for number in [number for number, kind in vocabulary.types.items() if kind == TokenType.USER_DEFINED]:
        text = vocabulary.tokens[number] or ""
        if normalizes and not (text.isprintable() and unicodedata.is_normalized("NFKC", text)):
            left.append(repr(text))  # only a user-defined token is safe from the normalizer
        else:
            vocabulary.tokens[number], scores[number] = text.replace(" ", "▁"), 0
            del vocabulary.types[number]
    if left:
        vocabulary.warn_of_other_ids(f"by a space beside {some_of(left)}")


def _check_map(data: bytes, file: str) -> None:
    """The size of a trie, the trie, and the replacements, each of which ends in NUL."""
    size = int.from_bytes(data[:4], "little")
    if size % 4 or not 0 < size < len(data) - 4 or data[-1]:
        raise SourceError(f"{file}: its precompiled normalizer is damaged. Download it again.")


def _spell_out_ascii(vocabulary: Vocabulary, scores: list[float]) -> None:
    """llama.cpp never falls back on bytes here. But a byte that is a character, like a line break, can be a piece."""
    taken, last_resort = {*vocabulary.tokens, "\0", " "}, min(scores) - UNKNOWN_PENALTY
    for number in [number for number, kind in vocabulary.types.items() if kind == TokenType.BYTE]:
        byte = BYTE_TOKENS.get(vocabulary.tokens[number] or "", 0)
        if byte < 128 and chr(byte) not in taken:
            vocabulary.tokens[number], scores[number] = chr(byte), last_resort
            del vocabulary.types[number]
