"""vocab.json and merges.txt, which leave the splitting rule to the tokenizer's class."""

from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder
from gguf_tools.tokenizer.merges import Merges
from gguf_tools.tokenizer.vocabulary import Vocabulary, tokens_by_id

RULE_OF_CLASS = {
    "GPT2Tokenizer": "gpt-2",
    "CodeGenTokenizer": "gpt-2",
    "RobertaTokenizer": "gpt-2",
    "Qwen2Tokenizer": "qwen2",
    "Qwen3_5Tokenizer": "qwen35",
}
CLASS_OF_MODEL = dict.fromkeys(("qwen2", "qwen3", "qwen3_moe", "qwen3_next"), "Qwen2Tokenizer")
CLASS_OF_MODEL["roberta"] = "RobertaTokenizer"
ROLES_OF_CLASS = {"RobertaTokenizer": {"cls": "<s>", "sep": "</s>"}}


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    if "merges.txt" not in folder:
        raise SourceError(f"{folder.label}: has vocab.json but no merges.txt. Download it, or pass --tokenizer DIR.")
    lines = folder.read_text("merges.txt").split("\n")
    merges = Merges("merges.txt").extend([line for line in lines[lines[0].startswith("#version") :] if line])
    tokens, roles = tokens_by_id(folder.read_table(file), file), dict(ROLES_OF_CLASS.get(_class_of(folder), {}))
    return Vocabulary(file, "gpt2", pre or _rule(folder, file), tokens, merges=merges, roles=roles)


def _class_of(folder: Folder) -> str:
    implied = CLASS_OF_MODEL.get(folder.read_settings("config.json").text("model_type", ""), "")
    return folder.read_settings("tokenizer_config.json").text("tokenizer_class", implied).removesuffix("Fast")


def _rule(folder: Folder, file: str) -> str:
    settings = folder.read_settings("tokenizer_config.json")
    rule = RULE_OF_CLASS.get(_class_of(folder))
    if rule is None or settings.flag("add_prefix_space", False):
        raise UnsupportedError(
            f"{file}: does not say how text is split, and tokenizer_config.json names no class that llama.cpp can "
            "follow. Add the model's tokenizer.json, or pass --pre-tokenizer NAME."
        )
    return rule
