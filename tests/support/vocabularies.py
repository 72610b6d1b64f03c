"""Tokenizers in llama.cpp, held against their own libraries."""

import tokenizers

from tests.support.runtimes import promised
from tests.support.texts import AWKWARD


def library_encoder(folder, add_special=False):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: tokenizer.encode(text, add_special_tokens=add_special).ids


def disagreements(runtime, model, encode, texts=AWKWARD, add_special=False):
    answers = runtime.tokenize(model, texts, add_special)
    return [text for text, ids in zip(texts, answers, strict=True) if ids != encode(text)]


def assert_same_ids(model, encode, texts=AWKWARD, add_special=False):
    for runtime in promised("b9222"):
        assert disagreements(runtime, model, encode, texts, add_special) == [], runtime.name


def added_token(number, text, **flags):
    """As tokenizer.json lists it."""
    defaults = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": text, "special": True} | defaults | flags
