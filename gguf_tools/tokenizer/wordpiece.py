"""WordPiece, from a tokenizer.json or from vocab.txt."""

from gguf import TokenType

from gguf_tools import limits
from gguf_tools.errors import SourceError, UnsupportedError
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer.splitting import unsupported_step
from gguf_tools.tokenizer.vocabulary import Vocabulary, tokens_by_id

ALGORITHM = "bert"
# A build that does not read these takes both for granted, so it cannot run a tokenizer that lacks one.
LOWERCASE, STRIP_ACCENTS = "normalizer.lowercase", "normalizer.strip_accents"
CASED = "cased-wordpiece"  # as builds.toml calls that
CLASSES = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer")
ROLES = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    """vocab.txt leaves the pipeline to the tokenizer's class. With `pre`, the user vouches for that."""
    settings = folder.read_settings("tokenizer_config.json")
    if pre is None and _class_of(settings, CLASSES[0]) not in CLASSES:
        way_out = "Add the model's tokenizer.json; or, if it does split so, pass --pre-tokenizer default."
        raise settings.unsupported("tokenizer_class", "llama.cpp splits words only as BertTokenizer does", way_out)
    tokens: list[str | None] = [*folder.read_text(file).removesuffix("\n").split("\n", limits.VOCABULARY)]
    if len(tokens) > limits.VOCABULARY:
        raise SourceError(f"{file}: has over {limits.VOCABULARY:,} tokens, past the limit. Download it again.")
    vocabulary = Vocabulary(file, ALGORITHM, "default", tokens, roles=dict(ROLES), is_byte_level=False)
    vocabulary.types = {tokens.index(text): TokenType.CONTROL for text in ROLES.values() if text in tokens}
    normalizer = settings.respelled(lowercase="do_lower_case", handle_chinese_chars="tokenize_chinese_chars")
    _follow(vocabulary, normalizer)
    return vocabulary


def from_json(folder: Folder, model: Settings, steps: list[Settings], pre: str | None) -> Vocabulary:
    """With `pre`, the user vouches for the pipeline."""
    kinds = {step.text("type"): step for step in steps}
    for kind, step in kinds.items():
        if pre is None and kind not in ("BertNormalizer", "BertPreTokenizer", "NFC"):
            raise unsupported_step(step, "normalizer or pre-tokenizer")
    if pre is None and "BertPreTokenizer" not in kinds:
        raise UnsupportedError(
            f"{model.file}: does not split at spaces and punctuation, as llama.cpp's WordPiece does. "
            "If that is close enough, pass --pre-tokenizer default."
        )
    tokens = tokens_by_id(model.values.get("vocab"), model.file)
    roles = {"unk": model.text("unk_token", ROLES["unk"])}
    vocabulary = Vocabulary(model.file, ALGORITHM, "default", tokens, roles=roles, is_byte_level=False)
    normalizer = kinds.get("BertNormalizer") or Settings({"lowercase": False, "handle_chinese_chars": False}, "")
    settings = folder.read_settings("tokenizer_config.json")
    if _class_of(settings, "") in CLASSES and "do_lower_case" in settings:  # in transformers, this overrules the file
        normalizer = normalizer.with_values(lowercase=settings.flag("do_lower_case"))
    _follow(vocabulary, normalizer)
    return vocabulary


def _class_of(settings: Settings, default: str) -> str:
    return settings.text("tokenizer_class", default).removesuffix("Fast")


def _follow(vocabulary: Vocabulary, normalizer: Settings) -> None:
    lowercase = normalizer.flag("lowercase", True)
    strips_accents = normalizer.flag("strip_accents", lowercase)
    vocabulary.keys |= {LOWERCASE: lowercase, STRIP_ACCENTS: strips_accents}
    if strips_accents:
        vocabulary.warn_of_other_ids("in Korean, in Indian scripts, and at accents that are characters of their own")
    if not normalizer.flag("handle_chinese_chars", True):
        vocabulary.warn_of_other_ids("at Chinese characters, each of which llama.cpp takes for a word")


def finish(vocabulary: Vocabulary, generates: bool) -> None:
    """Respells the pieces, once the added tokens are known, which stay as they are."""
    if generates:
        raise UnsupportedError(
            f"{vocabulary.file}: is WordPiece, after which llama.cpp ends every text, so the model could not go on "
            "from a prompt. If it has another tokenizer, pass --tokenizer DIR."
        )
    taken = {vocabulary.tokens[number] for number in vocabulary.types}
    for number, text in enumerate(vocabulary.tokens):
        # A piece that an added token hides keeps its ##, so that llama.cpp never finds it either.
        if text and number not in vocabulary.types and spelled(text) not in taken:
            vocabulary.tokens[number] = spelled(text)


def spelled(piece: str) -> str:
    """llama.cpp marks the pieces that begin a word, where the source marks the others."""
    if piece.startswith("##▁"):  # it would pass for the start of a word
        return piece
    return piece[2:] if piece.startswith("##") and piece != "##" else f"▁{piece}"
