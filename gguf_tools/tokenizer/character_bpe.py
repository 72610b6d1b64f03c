"""A tokenizer.json whose BPE merges characters, and not bytes. Nearly all are in the style of SentencePiece."""

from unicodedata import category

from gguf import TokenType

from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.names import CHARACTER_LEVEL
from gguf_tools.tokenizer.splitting import WAY_OUT, unsupported_step
from gguf_tools.tokenizer.vocabulary import BYTE_TOKENS, AddedToken, Vocabulary, spans_words


def follow(
    vocabulary: Vocabulary,
    model: Settings,
    normalizers: list[Settings],
    splitters: list[Settings],
    pre: str | None,
    added: list[AddedToken],
) -> None:
    """Picks the algorithm. With `pre`, the user vouches for the pipeline."""
    tokens, steps = vocabulary.tokens, normalizers + splitters
    vocabulary.is_byte_level, vocabulary.add_space_prefix = False, False
    vocabulary.types = {number: TokenType.BYTE for number, token in enumerate(tokens) if token in BYTE_TOKENS}
    has_bytes = model.flag("byte_fallback", False) and _has_every_byte(vocabulary)
    if (unknown := vocabulary.roles["unk"]) in tokens:
        vocabulary.types[tokens.index(unknown)] = TokenType.UNKNOWN

    if has_bytes:
        name = pre or _rule_for_words_apart(vocabulary, steps, added)
    else:
        name = pre or _rule_without_bytes(normalizers, splitters)
    if name and name in CHARACTER_LEVEL:
        _as_rule(vocabulary, name, steps)
    elif has_bytes:
        _as_sentencepiece(vocabulary, model, steps, checked=pre is None)
    else:
        raise UnsupportedError(
            f"{vocabulary.file}: is neither byte-level nor has a token for every byte to fall back on, as llama.cpp "
            "needs. If the model has such a tokenizer, pass --tokenizer DIR."
        )


def _has_every_byte(vocabulary: Vocabulary) -> bool:
    """An ASCII character can stand for its byte, as the tab does in Gemma 1."""
    missing = BYTE_TOKENS.keys() - {vocabulary.tokens[number] for number in vocabulary.types}
    return all(BYTE_TOKENS[token] < 128 and chr(BYTE_TOKENS[token]) in vocabulary.tokens for token in missing)


def _rule_for_words_apart(vocabulary: Vocabulary, steps: list[Settings], added: list[AddedToken]) -> str | None:
    """SentencePiece's algorithm would merge across spaces. llama.cpp's one that does not also parts lines."""
    match [step.values for step in steps]:
        case [
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
        ] if any(token.text == "\n" for token in added) and spans_words(vocabulary.tokens):
            return "mmbert"
    return None


def _rule_without_bytes(normalizers: list[Settings], splitters: list[Settings]) -> str | None:
    match [step.values for step in normalizers if step.text("type") != "NFC"], [step.values for step in splitters]:
        case [{"type": "Lowercase"}, {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}], [
            {"type": "Digits", "individual_digits": True},
            {"type": "Split", "pattern": {"Regex": r"\s+|\w+|[^\w\s]+"}, "behavior": "Isolated", "invert": False},
        ]:
            return "soprano"
        case [] | [{"type": "Lowercase"}], [{"type": "Whitespace" | "WhitespaceSplit"}]:
            return "whitespace"
    return None


def _as_rule(vocabulary: Vocabulary, name: str, steps: list[Settings]) -> None:
    vocabulary.pre = name
    if name == "whitespace":  # the rule only parts words, and the algorithm of its name drops the spaces
        vocabulary.model = name
        vocabulary.keys["normalizer.lowercase"] = any(step.text("type") == "Lowercase" for step in steps)
        vocabulary.warn_of_other_ids("at characters that have no token, which llama.cpp leaves out")
    elif any(step.values.get("prepend_scheme") == "first" for step in steps):
        vocabulary.keys["metaspace.prepend_scheme"] = "first"


def _as_sentencepiece(vocabulary: Vocabulary, model: Settings, steps: list[Settings], *, checked: bool) -> None:
    vocabulary.model, marks_spaces = "llama", False
    for step in steps:
        match step.values:
            case {"type": "Prepend", "prepend": "▁"}:
                vocabulary.add_space_prefix = True
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                marks_spaces = True
            case {"type": "Split", "pattern": {"String": " "}} if marks_spaces:
                pass  # no space is left to split at
            case {"type": "Digits"} if marks_spaces and not _merges_digits(vocabulary):
                pass
            case {"type": "Metaspace", "replacement": "▁"} if not (
                step.flag("split", True) and spans_words(vocabulary.tokens)
            ):
                marks_spaces = True
                vocabulary.follow_metaspace(step)
            case _ if checked and not vocabulary.skips_normalizer(step):
                raise unsupported_step(step, "normalizer or pre-tokenizer")
    if checked and (not marks_spaces or model.flag("ignore_merges", False)):
        raise UnsupportedError(
            f"{vocabulary.file}: ignores merges or leaves spaces unmarked, unlike SentencePiece. {WAY_OUT}"
        )


def _merges_digits(vocabulary: Vocabulary) -> bool:
    """If no merge has a digit, it changes nothing to split them off."""
    merged = (token for token in vocabulary.normal_tokens() if len(token) > 1)
    tokens = [token for token in merged if any(category(character)[0] == "N" for character in token)]
    return vocabulary.merges is not None and len(vocabulary.merges.out_of_reach(tokens)) < len(tokens)
