"""A vocabulary, whichever file it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError, some_of
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.merges import Merges
from gguf_tools.tokenizer.ranks import ALPHABET

APPENDED = 4096
BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in range(256)}


class AddedToken(NamedTuple):
    id: int
    text: str
    special: bool
    lstrip: bool = False  # it swallows the whitespace before it
    rstrip: bool = False

    @classmethod
    def read(cls, token: Settings, number: int | None = None) -> "AddedToken":
        number = token.integer("id", least=0, most=limits.VOCABULARY) if number is None else number
        return cls(number, token.text("content"), *(token.flag(key, False) for key in ("special", "lstrip", "rstrip")))


@dataclass
class Vocabulary:
    file: str
    model: str  # llama.cpp's algorithm: gpt2, llama, t5, or one that a family names
    pre: str
    tokens: list[str | None]  # None where an id is not used
    types: dict[int, TokenType] = field(default_factory=dict)  # of the tokens that are not NORMAL
    merges: Merges | None = None
    scores: list[float] | None = None
    add_space_prefix: bool | None = None
    roles: dict[str, str] = field(default_factory=dict)  # such as bos and unk, unless the configs name others
    adds_bos: bool = False  # unless `frame` or the configs say otherwise
    frame: tuple[list[int], list[int]] | None = None  # the ids put before and after a text, if the file says
    post_processor: Settings | None = None  # of a tokenizer.json
    added: dict[str, AddedToken] = field(default_factory=dict)  # by text
    is_byte_level: bool = True  # its ordinary tokens are spelled in GPT-2's alphabet
    stops: list[int] = field(default_factory=list)  # besides those that the configs name
    keys: Metadata = field(default_factory=dict)  # further settings of the algorithm
    warnings: list[str] = field(default_factory=list)

    def add(self, added: Iterable[AddedToken], *, replace: bool) -> None:
        """With `replace`, an added token takes an id that is in use, as fine-tunes do with reserved ones."""
        added = list(added)
        ordinary = self._spelling_other_bytes(added) if replace else []
        if ordinary:
            self.warnings.append(
                f"The added tokens {some_of(ordinary)} share their ids with pieces of other characters, which they "
                "would garble. They stay ordinary tokens, so ids differ from the source's in texts that have them."
            )
        for token in added:
            number, text, special, *_ = token
            self.tokens += [None] * (number + 1 - len(self.tokens))
            if not text or (self.tokens[number] is not None and not replace) or text in ordinary:
                continue
            # llama.cpp prints an added token as it is spelled, so SentencePiece's spaces must be real ones.
            if not special and not self.is_byte_level and "▁" in text:
                if self.tokens[number] == text:
                    continue  # a token that merges lead to
                text = text.replace("▁", " ")
            self.tokens[number] = text
            self.added.setdefault(text, token)
            if self.types.get(number) != TokenType.UNKNOWN:
                self.types[number] = TokenType.CONTROL if special else TokenType.USER_DEFINED

    def _spelling_other_bytes(self, added: list[AddedToken]) -> list[str]:
        """In byte-level BPE the token é is the byte E9. Adding the letter é gives it that id, and a second meaning."""
        same = [token for token in added if self.tokens[token.id : token.id + 1] == [token.text]]
        if not self.is_byte_level:
            return [token.text for token in same if self.types.get(token.id) == TokenType.BYTE]
        texts = [token.text for token in same if not token.text.isascii() and set(token.text).issubset(ALPHABET)]
        unreachable = set(self.merges.out_of_reach(texts)) if texts and self.merges else ()
        return [text for text in texts if text not in unreachable]

    def normal_tokens(self) -> list[str]:
        return [token for number, token in enumerate(self.tokens) if token and number not in self.types]

    def warn_of_unmerged(self) -> None:
        """Trying every token takes seconds. Training leaves none out of reach, so this tries where people append."""
        if self.merges and (unmerged := self.merges.out_of_reach(self.normal_tokens()[-APPENDED:])):
            self.warnings.append(f"No merges lead to the tokens {some_of(unmerged)}, so llama.cpp will split them.")

    def warn_of_other_ids(self, where: str) -> None:
        self.warnings.append(f"llama.cpp cannot follow this tokenizer exactly: ids can differ {where}.")

    def skips_normalizer(self, step: Settings) -> bool:
        """Whether it is one that llama.cpp can do without. NFC changes nothing for text as people type it."""
        if step.text("type") == "NFKC":
            self.warn_of_other_ids("in text that is not in Unicode's form NFKC, such as full-width punctuation")
        return step.text("type") in ("NFC", "NFKC")

    def follow_metaspace(self, step: Settings, is_exact_if_always: bool = False) -> None:
        scheme = step.text("prepend_scheme", "always") if step.flag("add_prefix_space", True) else "never"
        if scheme == "never":
            return
        self.add_space_prefix = True
        if not (is_exact_if_always and scheme == "always"):
            self.warnings.append(
                "llama.cpp puts a space before the text and after every special token. This tokenizer does not always, "
                "so ids can differ by a space in those places."
            )


def spans_words(tokens: list[str | None]) -> bool:
    return any(token and "▁" in token[1:] for token in tokens)


def tokens_by_id(ids: Any, file: str) -> list[str | None]:
    """From a JSON object of texts and ids."""
    sound = isinstance(ids, dict) and set(map(type, ids.values())) == {int}
    if not sound or min(ids.values()) < 0 or max(ids.values()) >= limits.VOCABULARY:
        raise SourceError(f"{file}: has no vocabulary of ids below {limits.VOCABULARY:,}. Download it again.")
    tokens: list[str | None] = [None] * (max(ids.values()) + 1)
    for text, number in ids.items():
        tokens[number] = text
    if len(tokens) - tokens.count(None) != len(ids):
        raise SourceError(f"{file}: gives one id to several tokens. Correct it, or pass --tokenizer DIR.")
    return tokens
