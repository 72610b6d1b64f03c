"""Makes a model of any family an embedder, if its folder says that it is one."""

from gguf_tools.architectures.modules import WAY_OUT
from gguf_tools.architectures.scope import Ledger
from gguf_tools.errors import UnsupportedError
from gguf_tools.model import Model
from gguf_tools.sources.module_folders import MODULE_FILE, MODULES
from gguf_tools.storage import Settings

CLASSIFIER = "ForSequenceClassification"
DENSE_SLOTS = ("dense_2", "dense_3")


def names_a_classifier(config: Settings) -> bool:
    return any(name.endswith(CLASSIFIER) for name in config.list_of("architectures", str))


def without_need_of_a_head(ledger: Ledger, config: Settings) -> Settings:
    """An embedder is saved without its language model's head. llama.cpp loads one, and the embedding will do."""
    has_head = any(name.endswith("lm_head.weight") for name in ledger.inventory.weights)
    is_headless = not has_head and (ledger.modules.pooling or names_a_classifier(config))
    return config.with_values(tie_word_embeddings=True) if is_headless else config


def add_pooling(model: Model, ledger: Ledger, config: Settings) -> None:
    """After the family has taken the modules that its architecture has slots for."""
    modules, architecture = ledger.modules, model.architecture
    if modules.dense and f"{DENSE_SLOTS[0]}.weight" not in model.slots:
        raise _not_kept(f"the Dense module {next(iter(modules.dense))}", architecture)
    if modules.scored_tokens and "cls.output.weight" not in model.slots:
        raise _not_kept("a LogitScore module", architecture)
    for match in filter(None, map(MODULE_FILE.fullmatch, ledger.folder.files)):
        if match[1] not in modules.dense:
            ledger.reasons[f"{match[1]}."] = f"a module that {MODULES} does not list"
    ledger.warnings += modules.warnings
    if modules.pooling:
        model.metadata[f"{architecture}.pooling_type"] = int(modules.pooling)
        if not model.traits.only_embeds and "AutoModel" in config.section("auto_map"):
            ledger.warnings.append(
                "The model has code of its own, which was not read. If that lets tokens see later ones, run llama.cpp "
                "with --attention non-causal."
            )
    elif model.traits.only_embeds and model.value("pooling_type") is None:
        ledger.warnings.append(
            f"No {MODULES} says how to pool, so the file gives a vector for each token. For one for each text, run "
            "llama.cpp with --pooling mean or cls."
        )


def _not_kept(module: str, architecture: str) -> UnsupportedError:
    return UnsupportedError(f"{MODULES}: has {module}, which a file of {architecture} cannot keep. {WAY_OUT}")
