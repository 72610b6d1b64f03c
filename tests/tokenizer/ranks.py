"""A small vocabulary in tiktoken's form."""

import base64
import json

import tiktoken

from gguf_tools.tokenizer.ranks import ALPHABET
from tests.support.corpus import LLAMA

MODEL = json.loads((LLAMA / "tokenizer.json").read_bytes())["model"]
RANKS = {bytes(map(ALPHABET.index, text)): number for text, number in MODEL["vocab"].items()}
BASE64 = [base64.b64encode(token).decode() for token in sorted(RANKS, key=RANKS.get)]


def write_ranks(path):
    path.write_text("".join(f"{token} {rank}\n" for rank, token in enumerate(BASE64)))


def tiktoken_encoder(pattern, specials=None, first=0):
    library = tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=RANKS, special_tokens=specials or {})
    return lambda text: [first + rank for rank in library.encode(text, allowed_special="all")]
