"""tekken.json, Mistral's own file."""

from gguf_tools import limits
from gguf_tools.errors import SourceError
from gguf_tools.storage import Folder, Settings
from gguf_tools.tokenizer.ranks import merges_of, read_ranked
from gguf_tools.tokenizer.splitting import find_rule
from gguf_tools.tokenizer.vocabulary import AddedToken, Vocabulary

# The special tokens of the files that list none.
EARLY_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
MOST_SPECIALS = 1 << 16
ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}


def read(folder: Folder, file: str, pre: str | None) -> Vocabulary:
    root = Settings(folder.read_table(file), file)
    config = root.section("config")
    size = config.integer("default_vocab_size", most=limits.VOCABULARY)
    reserved = config.integer("default_num_special_tokens", most=min(size, MOST_SPECIALS))
    pre = pre or find_rule((config.text("pattern"),), True, file).name

    # The file holds more tokens than the model uses.
    entries = root.list_of("vocab", dict)[: size - reserved]
    if [entry.get("rank") for entry in entries] != list(range(size - reserved)):
        raise SourceError(f"{file}: does not list its {size - reserved:,} tokens in order of rank. Download it again.")
    ranked = read_ranked((entry.get("token_bytes", "") for entry in entries), file)
    specials = _specials(root, reserved)
    del root, entries

    vocabulary = Vocabulary(file, "gpt2", pre, [*[None] * reserved, *ranked], merges=merges_of(ranked, file))
    vocabulary.roles, vocabulary.adds_bos = ROLES, True
    vocabulary.add(specials, replace=True)
    return vocabulary


def _specials(root: Settings, count: int) -> list[AddedToken]:
    """They take the first ids."""
    listed = root.sections("special_tokens")
    names = {token.integer("rank", least=0, most=count - 1): token.text("token_str") for token in listed}
    names = names or dict(enumerate(EARLY_SPECIALS))
    return [AddedToken(number, names.get(number, f"<SPECIAL_{number}>"), True) for number in range(count)]
