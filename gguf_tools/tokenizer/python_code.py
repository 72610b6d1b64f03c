"""What a tokenizer leaves to its Python code, which is never run: the pattern, and what its class is known to add."""

import re
from typing import NamedTuple

from gguf import TokenType

from gguf_tools.storage import Folder
from gguf_tools.tokenizer.splitting import find_rule
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary

CODE_FILE = re.compile(r"tokeniz\w*\.py")
COMMENT_LINE = r"(?m)^[ \t]*#.*"
RAW_STRING = r"""\br("{3}|'{3}|"|')(.{1,1000}?)\1\s*(,?)(?:\s|\\\n)*"""
ESCAPED_PATTERN = r'= "(.{0,200}?\\\\p\{.{1,1000}?)"\n'
LONGEST_CODE, MOST_CODE_FILES = 128 << 10, 4


class TokenizerClass(NamedTuple):
    rule: str | None = None
    specials: str = ""  # they take the ids after the file's own
    extras: int = 0  # numbered ones, which follow those
    roles: tuple[tuple[str, str], ...] = ()
    prefix: str = ""  # the tokens before every text
    stops: str = ""  # that only the model's code names


CLASSES = {
    "TikTokenTokenizer": TokenizerClass("kimi-k2"),
    "QWenTokenizer": TokenizerClass(
        "qwen2", "<|endoftext|> <|im_start|> <|im_end|>", 205, roles=(("eos", "<|endoftext|>"),)
    ),
    "HYTokenizer": TokenizerClass(
        "qwen2",
        "<|endoftext|> <|startoftext|> <|bos|> <|eos|> <|pad|>",
        205,
        roles=(("bos", "<|startoftext|>"), ("eos", "<|endoftext|>"), ("pad", "<|pad|>")),
    ),
    # `eop` only ends a filled blank. As a token, llama.cpp would cut it out of "people", so its id stays unused.
    "ChatGLMTokenizer": TokenizerClass(
        None,
        "[MASK] [gMASK] [sMASK] sop - <|system|> <|user|> <|assistant|> <|observation|>",
        prefix="[gMASK] sop",
        stops="<|user|> <|observation|>",
    ),
    "ChatGLM4Tokenizer": TokenizerClass("llama-bpe", prefix="[gMASK] <sop>"),
}
CLASS_OF_MODEL = {"kimi_k2": "TikTokenTokenizer", "kimi_k25": "TikTokenTokenizer", "qwen": "QWenTokenizer"}


def class_of(folder: Folder) -> TokenizerClass:
    if known := CLASSES.get(folder.read_settings("tokenizer_config.json").text("tokenizer_class", "")):
        return known
    implied = CLASS_OF_MODEL.get(folder.read_settings("config.json").text("model_type", ""), "")
    return CLASSES.get(implied, TokenizerClass())


def complete(vocabulary: Vocabulary, known: TokenizerClass, first: int) -> None:
    """Adds what the configs have left out. `first` is the id after the file's own."""
    texts = [*known.specials.split(), *(f"<|extra_{number}|>" for number in range(known.extras))]
    present = {"-", *vocabulary.tokens} if texts else set()
    specials = (AddedToken(number, text, True) for number, text in enumerate(texts, first) if text not in present)
    vocabulary.add(specials, replace=False)
    vocabulary.roles = vocabulary.roles | dict(known.roles)
    vocabulary.stops = [vocabulary.added[text].id for text in known.stops.split() if text in vocabulary.added]
    vocabulary.types |= dict.fromkeys(vocabulary.stops, TokenType.CONTROL)  # or llama.cpp would print them
    if known.prefix:
        vocabulary.frame = [vocabulary.added[text].id for text in known.prefix.split() if text in vocabulary.added], []
    if words := [text for text in texts if text.isalpha() and text in vocabulary.added]:
        vocabulary.warn_of_other_ids(f"in words that contain {' or '.join(words)}, which llama.cpp takes for the token")


def stated_rule(folder: Folder) -> str | None:
    """Of the first pattern that the tokenizer's code spells out."""
    for name in sorted(filter(CODE_FILE.fullmatch, folder.files))[:MOST_CODE_FILES]:
        code = re.sub(COMMENT_LINE, "", folder.read_text(name)[:LONGEST_CODE])
        escaped = (pattern.replace("\\\\", "\\") for pattern in re.findall(ESCAPED_PATTERN, code))
        for pattern in *_raw_strings(code), *escaped:
            if r"\p{" in pattern:
                return find_rule((pattern,), True, name).name
    return None


def _raw_strings(code: str) -> list[str]:
    """Neighbours are joined as Python joins them, and the items of a list as alternatives."""
    texts: list[str] = []
    end, comma = -1, ""
    for literal in re.finditer(RAW_STRING, code):
        before = texts.pop() + "|" * len(comma) if literal.start() == end else ""
        texts.append(before + literal[2])
        end, comma = literal.end(), literal[3]
    return texts
