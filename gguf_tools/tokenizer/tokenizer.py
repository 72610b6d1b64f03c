"""Picks a folder's tokenizer file, and fits its vocabulary to the model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np
from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import OptionError, SourceError, some_of
from gguf_tools.gguf_file import Metadata, pack
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer import (
    python_code,
    sentencepiece_model,
    stripping,
    tekken_json,
    tiktoken_model,
    tokenizer_json,
    vocab_and_merges,
    wordpiece,
)
from gguf_tools.tokenizer.chat_templates import read_chat_templates
from gguf_tools.tokenizer.framing import Framing
from gguf_tools.tokenizer.merges import NEVER_MERGED
from gguf_tools.tokenizer.names import CHARACTER_LEVEL, check_rule_name
from gguf_tools.tokenizer.specials import KEYS, Specials, suppressed_ids
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary

# A model's files can disagree. transformers goes by the first of these.
FORMATS = {
    "tokenizer.json": tokenizer_json,
    "tekken.json": tekken_json,
    "tokenizer.model": sentencepiece_model,
    "tiktoken.model": tiktoken_model,
    "vocab.json": vocab_and_merges,
    "*.tiktoken": tiktoken_model,
    "spiece.model": sentencepiece_model,
    "vocab.txt": wordpiece,
}
GENERATION = "generation_config.json"


@dataclass(frozen=True)
class Tokenizer:
    metadata: Metadata
    warnings: list[str]
    strips_like_phi3: bool

    def fit_name(self, name: str) -> str:
        """The `general.name` for a model of this name. llama.cpp takes a tokenizer setting from it."""
        return stripping.fit_name(name, self.strips_like_phi3)


@dataclass(frozen=True)
class TokenizerFiles:
    folder: Folder
    settings: Settings  # the tokenizer's
    generation: Settings
    config: Settings  # the model's
    pre: str | None  # the user's choice of a splitting rule
    generates: bool = True  # or else the model embeds or scores texts

    @classmethod
    def open(cls, folder: Folder, config: Settings, pre: str | None = None, model_folder: Folder | None = None) -> Self:
        """`model_folder` may differ from the tokenizer's. Its generation config then comes first."""
        if pre is not None:
            check_rule_name(pre)
        named, own = folder.read_settings("special_tokens_map.json"), folder.read_settings("tokenizer_config.json")
        settings = Settings({**named.values, **{key: own.values[key] for key in own}}, own.file)
        generation = (model_folder or folder).read_settings(GENERATION) or folder.read_settings(GENERATION)
        return cls(folder, settings, generation, config, pre)

    def vocabulary(self) -> Vocabulary:
        folder, settings = self.folder, self.settings
        file, stored = _first_file(folder)
        vocabulary: Vocabulary = stored.read(folder, file, self.pre)
        if self.pre in CHARACTER_LEVEL and (vocabulary.is_byte_level or vocabulary.merges is None):
            raise OptionError(
                f"--pre-tokenizer: {self.pre} needs the merges of characters, which {file} lacks. Give another name."
            )
        if stored in (tokenizer_json, tekken_json):
            vocabulary.add(_added_tokens(folder, settings), replace=False)
        else:  # the others leave their added tokens to the configs, or to code
            own = len(vocabulary.tokens)
            vocabulary.add(_added_tokens(folder, settings), replace=True)
            python_code.complete(vocabulary, python_code.class_of(folder), own)
            vocabulary.add(_named_tokens(vocabulary, settings), replace=True)
            if vocabulary.scores and "add_prefix_space" in settings:
                vocabulary.add_space_prefix = settings.flag("add_prefix_space")
        return vocabulary


def _first_file(folder: Folder) -> tuple[str, ModuleType]:
    for name, stored in FORMATS.items():
        if name in folder:
            return name, stored
        if name.startswith("*") and (found := [file for file in folder.files if file.endswith(name[1:])]):
            return min(found, key=lambda file: (file.count("/"), file)), stored
    raise SourceError(f"{folder.label}: has no tokenizer ({', '.join(FORMATS)}). Download it, or pass --tokenizer DIR.")


def read_tokenizer(files: TokenizerFiles, size: int, vocabulary: Vocabulary | None = None) -> Tokenizer:
    """`size` is the number of the embedding's rows. A family may have read and changed the vocabulary already."""
    vocabulary, config = vocabulary or files.vocabulary(), files.config
    configs = [files.generation, config, config.section(config.spelling("text_config", "llm_config"))]
    specials = (Specials if files.generates else Framing)(vocabulary, size, files.settings, configs).metadata()
    if vocabulary.model == wordpiece.ALGORITHM:
        wordpiece.finish(vocabulary, files.generates)
    metadata = vocabulary_keys(vocabulary, size) | specials | read_chat_templates(files.folder, files.settings)
    metadata["tokenizer.ggml.clean_spaces"] = files.settings.flag("clean_up_tokenization_spaces", False)
    if suppressed := suppressed_ids(files.generation, "suppress_tokens", size):
        metadata["tokenizer.ggml.suppress_tokens"] = suppressed
    return Tokenizer(metadata, vocabulary.warnings, stripping.is_like_phi3(vocabulary, size))


def _added_tokens(folder: Folder, settings: Settings) -> Iterator[AddedToken]:
    described = settings.section("added_tokens_decoder")
    listed = folder.read_settings("added_tokens.json")
    for text in listed:
        if str(number := listed.integer(text, least=0, most=limits.VOCABULARY)) not in described:
            yield AddedToken(number, text, False)
    for key in described:
        if not (key.isascii() and key.isdecimal() and len(key) < 9 and int(key) < limits.VOCABULARY):
            raise settings.invalid("added_tokens_decoder", f"keyed by ids below {limits.VOCABULARY:,}")
        yield AddedToken.read(described.section(key), int(key))


def _named_tokens(vocabulary: Vocabulary, settings: Settings) -> Iterator[AddedToken]:
    """Older files mark a token as special only by naming it."""
    others = settings.values.get("additional_special_tokens")
    named = [*(settings.values.get(f"{role}_token") for role in KEYS), *(others if isinstance(others, list) else ())]
    texts = (token.get("content") if isinstance(token, dict) else token for token in named)
    special = {text for text in texts if isinstance(text, str)}
    return (AddedToken(number, text, True) for number, text in enumerate(vocabulary.tokens) if text and text in special)


def vocabulary_keys(vocabulary: Vocabulary, size: int) -> Metadata:
    """llama.cpp needs exactly one token for each row of the embedding."""
    _check_beyond_table(vocabulary, size)
    if not vocabulary.is_byte_level:
        _drop_cut_tokens(vocabulary)
    stored = vocabulary.tokens[:size] + [None] * (size - len(vocabulary.tokens))
    tokens = [text or f"[PAD{number}]" for number, text in enumerate(stored)]
    if len(set(tokens)) != size:
        twice = [text for text, count in Counter(tokens).items() if count > 1]
        raise SourceError(
            f"{vocabulary.file}: has {some_of(twice)} under two ids. Correct it, or pass --tokenizer DIR."
        )
    types = [
        vocabulary.types.get(number, TokenType.NORMAL) if text else TokenType.UNUSED
        for number, text in enumerate(stored)
    ]

    keys: Metadata = {"model": vocabulary.model, "pre": vocabulary.pre, "tokens": pack(tokens)}
    keys["token_type"] = np.array(types, np.int32)
    if vocabulary.model == "llama" or vocabulary.scores:
        scores = vocabulary.merges.scores(tokens) if vocabulary.merges else vocabulary.scores or []
        keys["scores"] = np.array(scores[:size] + [NEVER_MERGED] * (size - len(scores)), np.float32)
    elif vocabulary.merges is not None:
        keys["merges"] = vocabulary.merges.packed()
    if vocabulary.add_space_prefix is not None:
        keys["add_space_prefix"] = vocabulary.add_space_prefix
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | vocabulary.keys).items()}


def _drop_cut_tokens(vocabulary: Vocabulary) -> None:
    """llama.cpp reads a token up to its first NUL, and aborts if two are then the same. It copes with an empty one."""
    if cut := [number for number, text in enumerate(vocabulary.tokens) if text and "\0" in text and text[0] != "\0"]:
        vocabulary.warn_of_other_ids("in text with NUL characters")
    for number in cut:
        vocabulary.tokens[number] = None


def _check_beyond_table(vocabulary: Vocabulary, size: int) -> None:
    beyond = {number: text for number, text in enumerate(vocabulary.tokens[size:], size) if text}
    if any(number not in vocabulary.types for number in beyond):
        raise SourceError(
            f"{vocabulary.file}: has a vocabulary of {len(vocabulary.tokens):,} tokens, but the embedding has only "
            f"{size:,} rows. Pass --tokenizer DIR with the tokenizer that the model learned."
        )
    if beyond:
        vocabulary.warnings.append(
            f"Added tokens beyond the embedding were left out: {some_of(list(beyond.values()))}."
        )
