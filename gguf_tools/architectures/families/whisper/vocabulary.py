"""What transcribe.cpp expects of Whisper's vocabulary: the tokens of its prompt, and its languages."""

import re
from dataclasses import replace

from gguf import TokenType

from gguf_tools.errors import SourceError, some_of
from gguf_tools.gguf_file import Metadata
from gguf_tools.storage import Settings
from gguf_tools.tokenizer import Tokenizer, TokenizerFiles
from gguf_tools.tokenizer.specials import suppressed_ids
from gguf_tools.tokenizer.tokenizer import vocabulary_keys
from gguf_tools.tokenizer.vocabulary import Vocabulary

PRE = "gpt2"  # not llama.cpp's spelling
LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
MULTILINGUAL_SIZE = 51_865  # the English models have the language tokens too, but one token fewer

ROLES = {
    "tokenizer.ggml.bos": "<|endoftext|>",
    "tokenizer.ggml.eos": "<|endoftext|>",
    "tokenizer.ggml.padding": "<|endoftext|>",
    "stt.whisper.decoder_start": "<|startoftranscript|>",
    "stt.whisper.sot": "<|startoftranscript|>",
    "stt.whisper.transcribe": "<|transcribe|>",
    "stt.whisper.translate": "<|translate|>",
    "stt.whisper.prev_sot": "<|startofprev|>",
    "stt.whisper.no_timestamps": "<|notimestamps|>",
}


def speech_tokenizer(files: TokenizerFiles, size: int) -> Tokenizer:
    vocabulary = replace(files, pre=PRE).vocabulary()
    specials = _specials(vocabulary, size, files.generation or files.config)
    return Tokenizer(vocabulary_keys(vocabulary, size) | specials, vocabulary.warnings, False)


def _specials(vocabulary: Vocabulary, size: int, generation: Settings) -> Metadata:
    """`generation` is the generation config, or the model's if it has none."""
    vocabulary.types = {
        number: kind if kind == TokenType.CONTROL else TokenType.NORMAL for number, kind in vocabulary.types.items()
    }
    ids = {text: number for number, text in enumerate(vocabulary.tokens[:size]) if text and text.startswith("<|")}
    languages = list(generation.section("lang_to_id"))
    if not languages and generation.flag("is_multilingual", size >= MULTILINGUAL_SIZE):
        languages = list(filter(LANGUAGE.fullmatch, ids))
    if missing := [text for text in dict.fromkeys([*ROLES.values(), *languages]) if text not in ids]:
        raise SourceError(
            f"{vocabulary.file}: lacks {some_of(missing)}, which Whisper needs. "
            "Pass --tokenizer DIR with the tokenizer that the model learned."
        )

    keys: Metadata = {f"{role}_token_id": ids[text] for role, text in ROLES.items()}
    for role in ("decoder_start", "no_timestamps"):
        number = ids[ROLES[f"stt.whisper.{role}"]]
        if generation.integer(f"{role}_token_id", number, least=0) != number:
            raise generation.invalid(f"{role}_token_id", f"{number}, as in {vocabulary.file}")
    for key in ("suppress_tokens", "begin_suppress_tokens"):
        if suppressed := suppressed_ids(generation, key, size):
            keys[f"stt.whisper.{key}"] = suppressed
    if "language" in generation:
        vocabulary.warnings.append("The model's preset language has no place in the file. Give it to transcribe.cpp.")
    return keys | _abilities(languages) | {"tokenizer.ggml.add_bos_token": False}


def _abilities(languages: list[str]) -> Metadata:
    several = len(languages) > 1
    return {
        "general.languages": [token.strip("<|>") for token in languages] or ["en"],
        "stt.capability.lang_detect": several,
        "stt.capability.translate": several,
        "stt.capability.timestamps": True,
        **({"stt.translation.target_languages": ["en"]} if several else {}),
    }
