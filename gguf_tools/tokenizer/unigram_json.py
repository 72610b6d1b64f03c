"""The Unigram model of a tokenizer.json, and what its pipeline does with spaces."""

import binascii
from dataclasses import dataclass

from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Settings
from gguf_tools.storage.settings import LARGEST_FLOAT32
from gguf_tools.tokenizer import unigram
from gguf_tools.tokenizer.merges import NEVER_MERGED
from gguf_tools.tokenizer.splitting import WAY_OUT, unsupported_step
from gguf_tools.tokenizer.vocabulary import BYTE_TOKENS, Vocabulary, spans_words


@dataclass
class Pipeline:
    character_map: bytes = b""
    marks_spaces: bool = False
    parts_words: bool = False
    collapses_spaces: bool = False
    strips_ends: bool = False
    metaspace: Settings | None = None


def read(model: Settings, steps: list[Settings], pre: str | None) -> Vocabulary:
    """With `pre`, the user vouches for the pipeline."""
    tokens, scores = _pieces(model)
    vocabulary = Vocabulary(model.file, unigram.ALGORITHM, pre or "default", tokens, add_space_prefix=False)
    if model.flag("byte_fallback", False):
        vocabulary.types = {number: TokenType.BYTE for number, token in enumerate(tokens) if token in BYTE_TOKENS}
    if "unk_id" in model:
        unknown = model.integer("unk_id", least=0, most=len(tokens) - 1)
        vocabulary.types[unknown], vocabulary.roles["unk"] = TokenType.UNKNOWN, tokens[unknown] or ""

    pipeline = _follow(vocabulary, steps, checked=pre is None)
    if pre is None and not pipeline.marks_spaces:
        raise UnsupportedError(f"{model.file}: leaves spaces unmarked, unlike SentencePiece. {WAY_OUT}")
    if pipeline.parts_words:
        scores = [NEVER_MERGED if spans_words([token]) else score for token, score in zip(tokens, scores, strict=True)]
    if pipeline.collapses_spaces and not pipeline.strips_ends:
        vocabulary.warn_of_other_ids("at a space that ends a text, which llama.cpp drops")
    if pipeline.strips_ends and not pipeline.character_map:
        vocabulary.warn_of_other_ids("at line breaks and tabs, which llama.cpp does not take for spaces")
    if pipeline.metaspace:
        vocabulary.follow_metaspace(pipeline.metaspace, is_exact_if_always=pipeline.collapses_spaces)
    unigram.fit(vocabulary, scores, pipeline.character_map, pipeline.collapses_spaces)
    return vocabulary


def _pieces(model: Settings) -> tuple[list[str | None], list[float]]:
    pieces = model.list_of("vocab", list)
    if not 0 < len(pieces) <= limits.VOCABULARY or not all(map(_is_piece, pieces)):
        raise SourceError(f"{model.file}: has no vocabulary of pieces and their scores. Download it again.")
    return [text for text, _ in pieces], [score for _, score in pieces]


def _is_piece(piece: list[object]) -> bool:
    match piece:
        case [str(), int(score) | float(score)]:
            return abs(score) < LARGEST_FLOAT32
    return False


def _follow(vocabulary: Vocabulary, steps: list[Settings], *, checked: bool) -> Pipeline:
    pipeline, strips_right = Pipeline(), False
    for step in steps:
        match step.values:
            case {"type": "Precompiled"} if not (pipeline.character_map or pipeline.marks_spaces):
                pipeline.character_map = _character_map(step)
            case {"type": "Strip", "strip_right": True}:
                strips_right = True
            case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "▁"}:
                pipeline.collapses_spaces = True
            case {"type": "WhitespaceSplit"} if not pipeline.marks_spaces:
                pipeline.collapses_spaces = pipeline.strips_ends = pipeline.parts_words = True
            case {"type": "Prepend", "prepend": "▁"} | {
                "type": "Replace",
                "pattern": {"Regex": r"(?<!\n)^"},
                "content": "▁",
            }:
                vocabulary.add_space_prefix = True
            case {"type": "Replace", "pattern": {"String": " "} | {"Regex": " "}, "content": "▁"}:
                pipeline.marks_spaces = True
            case {"type": "Metaspace", "replacement": "▁"}:
                pipeline.marks_spaces, pipeline.metaspace = True, step
                pipeline.parts_words |= step.flag("split", True)
            case {"type": "ByteLevel"}:
                raise UnsupportedError(
                    f"{step.file}: is Unigram on bytes, but llama.cpp has it only on characters. "
                    "If the model has another tokenizer, pass --tokenizer DIR."
                )
            case _ if checked and not vocabulary.skips_normalizer(step):
                raise unsupported_step(step, "normalizer or pre-tokenizer")
    if strips_right and not pipeline.collapses_spaces:
        vocabulary.warn_of_other_ids("at whitespace around a text, which llama.cpp keeps")
    pipeline.strips_ends |= strips_right and pipeline.collapses_spaces
    return pipeline


def _character_map(step: Settings) -> bytes:
    try:
        return binascii.a2b_base64(step.text("precompiled_charsmap", ""), strict_mode=True)
    except ValueError:
        raise step.invalid("precompiled_charsmap", "in base64") from None
