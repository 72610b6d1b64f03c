"""Compares hyperparameters and vocabulary. The source's tokenizer is run by its makers' libraries, not read by ours."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import PoolingType, TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header, Packed, pack, unpack
from gguf_tools.model import Model
from gguf_tools.storage import Folder
from gguf_tools.tokenizer.merges import Merges
from gguf_tools.tokenizer.names import merge_alike, split_alike
from gguf_tools.tokenizer.vocabulary import BYTE_TOKENS
from gguf_tools.tokenizer.wordpiece import spelled

TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
BOOKKEEPING = {"general", "gguf_tools"}
RULE, MERGES = "tokenizer.ggml.pre", "tokenizer.ggml.merges"
# Other converters leave out what llama.cpp can work out for itself, and add what it does not read. These are neither.
FACTORS = r"rope\.scaling\.factor|\w+_softcapping|(logit|residual|embedding|expert_weights)_scale"
UNWANTED = re.compile(rf"\.({FACTORS})$")
REQUIRED = re.compile(
    rf"\.({FACTORS}|block_count|context_length|embedding_length|head_count|expert_count|expert_used_count"
    r"|use_(gelu|silu)|projector_type|has_\w+_encoder|image_(mean|std)|n_wa_pattern|pooling_type"
    r"|rope\.freq_base|ggml\.(model|tokens|merges|precompiled_charsmap))$"
)
# What llama.cpp takes when it is run with --reranking.
IMPLIED = ("pooling_type", PoolingType.RANK), ("classifier.pooling_type", PoolingType.MEAN)
DEFAULT_ROPE_BASE = 10_000.0  # llama.cpp's
# Converters choose these differently, and none changes a logit.
MATTERS_OF_TASTE = re.compile(
    r"chat_template|\.(token_type|scores|clean_spaces|context_length|add_(eos|sep)_token|\w+_token_ids?)$"
)


class MetadataCheck:
    """A file of ours must have exactly the keys that its source gives. Another converter's has some freedom."""

    def __init__(self, model: Model, header: Header, is_strict: bool) -> None:
        self.usual = f"{model.architecture}.", "tokenizer."
        # Some of a family's keys lack the architecture's name. In a GGUF source, such keys could be anyone's notes.
        others = () if model.from_gguf else {key.partition(".")[0] for key in model.metadata} - BOOKKEEPING
        self.prefixes = (*self.usual, *(f"{group}." for group in others))
        self.unread = model.traits.peer_keys
        self.expected = {key: pack(value) for key, value in model.metadata.items() if key.startswith(self.prefixes)}
        self.header, self.is_strict = header, is_strict
        self.excused: list[str] = []  # keys that differ harmlessly

    def faults(self) -> Iterator[Fault]:
        found = self.header.metadata
        used = {"tokenizer.ggml.bos_token_id"} if self.header.get("tokenizer.ggml.add_bos_token") is True else ()
        for key in dict.fromkeys([*self.expected, *(key for key in found if key.startswith(self.prefixes))]):
            if key in found and key in self.expected:
                detail = self._difference(key, found[key])
                matters = key in used or not (MATTERS_OF_TASTE.search(key) or key.endswith(self.unread))
                if key == RULE and detail:
                    matters = not self._gives_same_ids(str(unpack(found[key])))
            else:
                value = unpack(found.get(key) or self.expected[key])
                detail = f"is {_shown(value)}, but the source has none" if key in found else "is missing"
                is_neutral = isinstance(value, float) and value in ((0,) if "softcapping" in key else (0, 1))
                is_neutral |= isinstance(value, int) and (key.partition(".")[2], value) in IMPLIED
                is_neutral |= key.endswith("rope.freq_base") and _same(value, DEFAULT_ROPE_BASE)
                matters = not is_neutral and (bool(UNWANTED.search(key)) if key in found else self._is_required(key))
            if detail and (matters or self.is_strict):
                yield Fault(key, "wrong vocabulary" if key.startswith("tokenizer.") else "wrong metadata", detail)
            elif detail:
                self.excused.append(key)

    def _is_required(self, key: str) -> bool:
        return bool(REQUIRED.search(key)) or not key.startswith(self.usual)

    def _difference(self, key: str, packed: Packed) -> str | None:
        if packed == self.expected[key]:
            return None
        expected, found = unpack(self.expected[key]), unpack(packed)
        if key == TOKENS and isinstance(found, list) and not self.is_strict:
            found = self._without_padding(found, expected)
        if isinstance(expected, list | np.ndarray) and isinstance(found, list | np.ndarray):
            if len(expected) != len(found):
                return f"has {len(found):,} items, and should have {len(expected):,}"
            differing = (index for index, pair in enumerate(zip(expected, found, strict=True)) if not _same(*pair))
            if (index := next(differing, None)) is None:
                return None
            return f"item {index} is {_shown(found[index])}, and should be {_shown(expected[index])}"
        # A number stands for the same in every layer.
        items = [value if isinstance(value, np.ndarray) and len(value) else [value] for value in (expected, found)]
        is_same = all(_same(one, other) for one in items[0] for other in items[1])
        return None if is_same else f"is {_shown(found)}, and should be {_shown(expected)}"

    def _gives_same_ids(self, rule: str) -> bool:
        """llama.cpp has many names for most rules. Ignoring merges matters only to a token that none lead to."""
        if MERGES not in self.expected:  # the other algorithms have no rules
            return True
        tokens, types, merges, expected = (unpack(self.expected[key]) for key in (TOKENS, TYPES, MERGES, RULE))
        ordinary = (token for token, kind in zip(tokens, types, strict=True) if kind == TokenType.NORMAL)
        return split_alike(rule, expected) and (
            merge_alike(rule, expected) or not Merges("").extend(merges).out_of_reach(ordinary)
        )

    def _without_padding(self, found: list[str], expected: list[str]) -> list[str]:
        """Each converter has its own names for the rows that have no token."""
        types = unpack(self.expected[TYPES]) if TYPES in self.expected else ()
        unused = np.flatnonzero(np.equal(types, TokenType.UNUSED))
        for number in unused[unused < len(found)]:
            found[number] = expected[number]
        return found


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, float | np.floating) and isinstance(other, float | np.floating):
        return math.isclose(one, other, rel_tol=1e-6)
    return not isinstance(one, np.ndarray) and not isinstance(other, np.ndarray) and bool(one == other)


def _shown(value: Any) -> str:
    if isinstance(value, list | np.ndarray) and len(value) > 8:
        return f"a list of {len(value):,} items"
    return repr(value[:80]) if isinstance(value, str) else f"{value:.7g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class SourceTokenizer:
    encode: Callable[[str], list[int]]
    token: Callable[[int], str | None]

    def faults(self, tokens: list[str]) -> Iterator[Fault]:
        """llama.cpp spells some its own way: spaces in added tokens, Unigram's bytes, and all of WordPiece."""
        for number, found in enumerate(tokens):
            expected = self.token(number)
            if not expected or "\0" in expected:  # llama.cpp cannot hold it
                continue
            if found not in (
                expected,
                expected.replace("▁", " "),
                chr(BYTE_TOKENS.get(expected, 0)),
                spelled(expected),
            ):
                detail = f"token {number} is {found[:80]!r}, but the source's tokenizer has {expected[:80]!r}"
                yield Fault("tokenizer.ggml.tokens", "wrong vocabulary", detail)
                return


def load_tokenizer(folder: Folder) -> SourceTokenizer | None:
    """None if it is in neither of the two formats that hold a whole tokenizer."""
    for name, load in ("tokenizer.json", _from_json), ("tokenizer.model", _from_sentencepiece):
        if name in folder:
            try:
                return load(folder, name)
            except SourceError:
                raise
            except Exception:  # tokenizers raises no narrower kind
                return None
    return None


def _from_json(folder: Folder, name: str) -> SourceTokenizer:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(folder.read_text(name, limits.TEXT_BYTES))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return SourceTokenizer(lambda text: tokenizer.encode(text, add_special_tokens=False).ids, tokenizer.id_to_token)


def _from_sentencepiece(folder: Folder, name: str) -> SourceTokenizer:
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=bytes(folder.read_bytes(name, limits.TEXT_BYTES)))
    # Its pieces are not compared, because added tokens from other files may replace them.
    return SourceTokenizer(model.encode, lambda _: None)
