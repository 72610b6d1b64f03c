"""A tiktoken file: tiktoken.model, NAME.tiktoken, or Meta's and GLM-4's tokenizer.model. It holds only ranks."""

import re

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder
from gguf_tools.tokenizer.python_code import class_of, stated_rule
from gguf_tools.tokenizer.ranks import merges_of, read_ranked
from gguf_tools.tokenizer.rules import RULES
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary

FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?[A-Za-z0-9+/]+=* 0\r?\n")

# Meta's two files, by their number of tokens: the rule, and the special tokens that follow. Unnamed ones are reserved.
META = {
    128_000: ("llama-bpe", "begin_of_text,end_of_text,,,,,start_header_id,end_header_id,eom_id,eot_id,python_tag"),
    200_000: ("gpt-4o", "begin_of_text,end_of_text,fim_prefix,fim_middle,fim_suffix,header_start,header_end,eom,eot"),
}


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    words = folder.read_text(file).split(maxsplit=2 * limits.VOCABULARY)
    count = len(words) // 2
    if len(words) % 2 or not all(rank == str(number) for number, rank in enumerate(words[1::2])):
        raise SourceError(f"{file}: is not a list of tokens in order of rank. Download it again.")
    ranked = read_ranked(words[::2], file)
    del words

    meta_rule, meta_specials = META.get(count, ("", "")) if file == "tokenizer.model" else ("", "")
    pre = pre or stated_rule(folder) or class_of(folder).rule or meta_rule
    if not pre:
        raise UnsupportedError(
            f"{file}: does not say how text is split, and no file beside it does. "
            "Add the model's tokenizer.json, or pass --pre-tokenizer NAME."
        )
    vocabulary = Vocabulary(file, "gpt2", pre, list(ranked), merges=merges_of(ranked, file))
    if any(rule.name == pre and not rule.ignores_merges for rule in RULES):  # tiktoken does ignore them
        vocabulary.warn_of_unmerged()
    if pre == meta_rule:
        vocabulary.roles, vocabulary.adds_bos = {"bos": "<|begin_of_text|>", "eos": "<|end_of_text|>"}, True
        if "added_tokens_decoder" not in folder.read_settings("tokenizer_config.json"):
            names = enumerate(meta_specials.split(","), count)
            vocabulary.add((AddedToken(number, f"<|{name}|>", True) for number, name in names if name), replace=True)
    return vocabulary
