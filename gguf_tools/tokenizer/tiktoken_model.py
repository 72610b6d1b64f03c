"""A tiktoken file: Kimi's tiktoken.model, or Meta's own tokenizer.model. It holds nothing but ranked tokens."""

import re

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder
from gguf_tools.tokenizer.ranks import merges_of, read_ranked
from gguf_tools.tokenizer.splitting import ALWAYS_MERGING, find_rule
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary

FILE = "tiktoken.model"
FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?[A-Za-z0-9+/]+=* 0\r?\n")

CODE_FILE = re.compile(r"tokeniz\w*\.py")
RAW_STRING = re.compile(r"""\br("{3}|'{3}|"|')(.{1,1000}?)\1\s*(,?)\s*""")
LONGEST_CODE, MOST_CODE_FILES = 128 << 10, 4

RULE_OF_CLASS = {"TikTokenTokenizer": "kimi-k2"}
RULE_OF_MODEL = {"kimi_k2": "kimi-k2", "kimi_k25": "kimi-k2"}

# Meta's two files, by their number of tokens: the rule, and the special tokens that follow. Unnamed ones are reserved.
META = {
    128_000: ("llama-bpe", "begin_of_text,end_of_text,,,,,start_header_id,end_header_id,eom_id,eot_id,python_tag"),
    200_000: ("gpt-4o", "begin_of_text,end_of_text,fim_prefix,fim_middle,fim_suffix,header_start,header_end,eom,eot"),
}


def read(folder: Folder, pre: str | None, file: str = FILE) -> Vocabulary:
    words = folder.read_text(file).split(maxsplit=2 * limits.VOCABULARY)
    count = len(words) // 2
    if len(words) % 2 or not all(rank == str(number) for number, rank in enumerate(words[1::2])):
        raise SourceError(f"{file}: is not a list of tokens in order of rank. Download it again.")
    ranked = read_ranked(words[::2], file)
    del words

    meta_rule, meta_specials = META.get(count, ("", "")) if file != FILE else ("", "")
    pre = pre or _stated_rule(folder) or _implied_rule(folder) or meta_rule
    if not pre:
        raise UnsupportedError(
            f"{file}: does not say how text is split, and no file beside it does. "
            "Add the model's tokenizer.json, or pass --pre-tokenizer NAME."
        )
    vocabulary = Vocabulary(file, "gpt2", pre, list(ranked), merges=merges_of(ranked, file))
    if pre in ALWAYS_MERGING:
        vocabulary.warn_of_unmerged()
    if pre == meta_rule:
        vocabulary.roles, vocabulary.adds_bos = {"bos": "<|begin_of_text|>", "eos": "<|end_of_text|>"}, True
        if "added_tokens_decoder" not in folder.read_settings("tokenizer_config.json"):
            names = enumerate(meta_specials.split(","), count)
            vocabulary.add((AddedToken(number, f"<|{name}|>", True) for number, name in names if name), replace=True)
    return vocabulary


def _stated_rule(folder: Folder) -> str | None:
    """The pattern that the tokenizer's code spells out. The code is searched as text, and never run."""
    for name in sorted(filter(CODE_FILE.fullmatch, folder.files))[:MOST_CODE_FILES]:
        for pattern in _raw_strings(folder.read_text(name)[:LONGEST_CODE]):
            if r"\p{" in pattern:
                return find_rule((pattern,), True, name).name
    return None


def _raw_strings(code: str) -> list[str]:
    """Neighbours are joined as Python joins them, and the items of a list as alternatives."""
    texts: list[str] = []
    end, comma = -1, ""
    for literal in RAW_STRING.finditer(code):
        before = texts.pop() + "|" * len(comma) if literal.start() == end else ""
        texts.append(before + literal[2])
        end, comma = literal.end(), literal[3]
    return texts


def _implied_rule(folder: Folder) -> str | None:
    tokenizer_class = folder.read_settings("tokenizer_config.json").text("tokenizer_class", "")
    model_type = folder.read_settings("config.json").text("model_type", "")
    return RULE_OF_CLASS.get(tokenizer_class) or RULE_OF_MODEL.get(model_type)
