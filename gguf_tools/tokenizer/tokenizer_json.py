"""tokenizer.json: byte-level BPE, or BPE in the style of SentencePiece."""

from gguf import TokenType

from gguf_tools.errors import UnsupportedError, some_of
from gguf_tools.storage import Folder, Settings
from gguf_tools.storage.text import check_depth
from gguf_tools.tokenizer.large_json import read_with_merges
from gguf_tools.tokenizer.splitting import ALWAYS_MERGING, WAY_OUT, find_rule, patterns_of, steps_of, unsupported_step
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary, tokens_by_id

FILE = "tokenizer.json"
SPACE = "▁"
BYTE_TOKENS = {f"<0x{byte:02X}>" for byte in range(256)}


def read(folder: Folder, pre: str | None) -> Vocabulary:
    """With `pre`, the user vouches for the pipeline."""
    content, merges = read_with_merges(folder, FILE)
    check_depth([content.get(stage) for stage in ("normalizer", "pre_tokenizer", "post_processor")], FILE)
    root = Settings(content, FILE)
    model = root.section("model")
    model.expect("continuing_subword_prefix", "")
    model.expect("end_of_word_suffix", "")

    tokens = tokens_by_id(content["model"].pop("vocab", None), FILE)
    vocabulary = Vocabulary(FILE, "gpt2", pre or "default", tokens, merges=merges)
    vocabulary.roles["unk"] = model.text("unk_token", "")
    vocabulary.frame = _frame(root)
    added = [AddedToken.read(token) for token in root.sections("added_tokens")]
    normalizers = steps_of(root.section("normalizer"), "normalizers")
    splitters = steps_of(root.section("pre_tokenizer"), "pretokenizers")

    if not any(step.text("type") == "ByteLevel" for step in splitters):
        _as_sentencepiece(vocabulary, model, normalizers + splitters, checked=pre is None)
    vocabulary.add(added, replace=True)
    _warn_of_other_matching(vocabulary, root.sections("added_tokens"), normalizers)
    if vocabulary.model == "gpt2" and pre is None:
        _name_rule(vocabulary, normalizers, splitters, model.flag("ignore_merges", False))
    return vocabulary


def _warn_of_other_matching(vocabulary: Vocabulary, added: list[Settings], normalizers: list[Settings]) -> None:
    """A token that is normalized with a prefix space is matched only after a space, and takes that space."""
    prepends = any(step.text("type") == "Prepend" for step in normalizers)
    if choosy := [
        token.text("content")
        for token in added
        if token.flag("single_word", False) or (prepends and token.flag("normalized", False))
    ]:
        vocabulary.warnings.append(
            f"This tokenizer matches {some_of(choosy)} only at the start of a word, and llama.cpp does anywhere, so "
            "ids can differ around such a token."
        )


def _name_rule(
    vocabulary: Vocabulary, normalizers: list[Settings], splitters: list[Settings], ignores_merges: bool
) -> None:
    for step in normalizers:
        if step.text("type") != "NFC":  # llama.cpp skips it, which changes nothing for text as people type it
            raise unsupported_step(step, "normalizer")
    rule = find_rule(patterns_of(splitters), ignores_merges, FILE)
    vocabulary.pre = rule.name
    if rule.ignores_merges == ignores_merges:
        return
    if rule.name in ALWAYS_MERGING:
        vocabulary.warn_of_unmerged()
    elif vocabulary.merges and (differing := vocabulary.merges.out_of_reach(vocabulary.normal_tokens())):
        raise UnsupportedError(
            f"{FILE}: has ignore_merges {str(ignores_merges).lower()}, unlike llama.cpp's rule {rule.name}, "
            f"which changes the ids of {some_of(differing)}. {WAY_OUT}"
        )


def _as_sentencepiece(vocabulary: Vocabulary, model: Settings, steps: list[Settings], *, checked: bool) -> None:
    tokens = vocabulary.tokens
    byte_ids = [number for number, token in enumerate(tokens) if token in BYTE_TOKENS]
    if not model.flag("byte_fallback", False) or len(byte_ids) != len(BYTE_TOKENS):
        raise UnsupportedError(
            f"{FILE}: is neither byte-level nor has a token for every byte to fall back on, as llama.cpp needs. "
            "If the model has such a tokenizer, pass --tokenizer DIR."
        )
    vocabulary.model, vocabulary.add_space_prefix = "llama", False
    vocabulary.types = dict.fromkeys(byte_ids, TokenType.BYTE)
    if (unknown := vocabulary.roles["unk"]) in tokens:
        vocabulary.types[tokens.index(unknown)] = TokenType.UNKNOWN

    marks_spaces = False
    for step in steps:
        match step.values:
            case {"type": "Prepend", "prepend": "▁"}:
                vocabulary.add_space_prefix = True
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                marks_spaces = True
            case {"type": "Split", "pattern": {"String": " "}} if marks_spaces:
                pass  # no space is left to split at
            case {"type": "Metaspace", "replacement": "▁"} if not (step.flag("split", True) and _spans_words(tokens)):
                marks_spaces = True
                _read_metaspace(step, vocabulary)
            case _ if checked:
                raise unsupported_step(step, "normalizer or pre-tokenizer")
    if checked and (not marks_spaces or model.flag("ignore_merges", False)):
        raise UnsupportedError(f"{FILE}: ignores merges or leaves spaces unmarked, unlike SentencePiece. {WAY_OUT}")


def _spans_words(tokens: list[str | None]) -> bool:
    return any(token and SPACE in token[1:] for token in tokens)


def _read_metaspace(step: Settings, vocabulary: Vocabulary) -> None:
    if step.flag("add_prefix_space", True) and step.text("prepend_scheme", "always") != "never":
        vocabulary.add_space_prefix = True
        vocabulary.warnings.append(
            "llama.cpp puts a space before the text and after every special token. This tokenizer does not always, "
            "so ids can differ by a space in those places."
        )


def _frame(root: Settings) -> tuple[list[int], list[int]] | None:
    steps = steps_of(root.section("post_processor"), "processors")
    template = next((step for step in steps if step.text("type") == "TemplateProcessing"), None)
    if template is None:
        return None
    before: list[int] = []
    after: list[int] = []
    side = before
    for item in template.sections("single"):
        if "Sequence" in item:
            side = after
        else:
            side += (
                template.section("special_tokens").section(item.section("SpecialToken").text("id")).list_of("ids", int)
            )
    return before, after
