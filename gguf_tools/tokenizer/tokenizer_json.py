"""tokenizer.json: byte-level BPE, BPE on characters, Unigram, or WordPiece."""

from gguf_tools.errors import UnsupportedError, some_of
from gguf_tools.storage import Folder, Settings
from gguf_tools.storage.text import check_depth
from gguf_tools.tokenizer import character_bpe, unigram_json, wordpiece
from gguf_tools.tokenizer.large_json import read_with_merges
from gguf_tools.tokenizer.splitting import WAY_OUT, find_rule, patterns_of, steps_of, unsupported_step
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary, tokens_by_id

# llama.cpp has no form of these that ignores merges, or only in newer builds. Their large vocabularies need none.
ALWAYS_MERGING = ("gpt-4o", "kimi-k2")
RARE = 0.01  # of the vocabulary


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    """With `pre`, the user vouches for the pipeline."""
    content, merges = read_with_merges(folder, file)
    check_depth([content.get(stage) for stage in ("normalizer", "pre_tokenizer", "post_processor")], file)
    root = Settings(content, file)
    model = root.section("model")
    is_wordpiece = merges is None and isinstance(model.values.get("vocab"), dict)
    model.expect("continuing_subword_prefix", "##" if is_wordpiece else "")
    model.expect("end_of_word_suffix", "")
    added = [AddedToken.read(token) for token in root.sections("added_tokens")]
    normalizers = steps_of(root.section("normalizer"), "normalizers")
    splitters = steps_of(root.section("pre_tokenizer"), "pretokenizers")
    is_byte_level = any(step.text("type") == "ByteLevel" for step in splitters)

    if is_wordpiece:
        vocabulary = wordpiece.from_json(folder, model, normalizers + splitters, pre)
    elif merges is None:
        vocabulary = unigram_json.read(model, normalizers + splitters, pre)
    else:
        tokens = tokens_by_id(content["model"].pop("vocab", None), file)
        vocabulary = Vocabulary(file, "gpt2", pre or "default", tokens, merges=merges)
        vocabulary.roles["unk"] = model.text("unk_token", "")
        if not is_byte_level:
            character_bpe.follow(vocabulary, model, normalizers, splitters, pre, added)
    vocabulary.frame, vocabulary.post_processor = _frame(root), root.section("post_processor")
    vocabulary.add(added, replace=True)
    _warn_of_other_matching(vocabulary, root.sections("added_tokens"), normalizers)
    if vocabulary.is_byte_level and pre is None:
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
        if not vocabulary.skips_normalizer(step):
            raise unsupported_step(step, "normalizer")
    rule = find_rule(patterns_of(splitters), ignores_merges, vocabulary.file)
    vocabulary.pre = rule.name
    if rule.differs:
        vocabulary.warn_of_other_ids(rule.differs)
    if rule.ignores_merges == ignores_merges:
        return
    if rule.name in ALWAYS_MERGING:
        vocabulary.warn_of_unmerged()
    elif vocabulary.merges and (differing := vocabulary.merges.out_of_reach(vocabulary.normal_tokens())):
        cause = f"has ignore_merges {str(ignores_merges).lower()}, unlike llama.cpp's rule {rule.name}"
        effect = f"changes the ids of {some_of(differing)}"
        if len(differing) > RARE * len(vocabulary.tokens):
            raise UnsupportedError(f"{vocabulary.file}: {cause}, which {effect}. {WAY_OUT}")
        vocabulary.warnings.append(f"The tokenizer {cause}, which {effect}.")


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
