"""The tokenizer that a file asks of a build, by llama.cpp's name for its splitting rule or its algorithm."""

from gguf_tools.gguf_file import stated
from gguf_tools.model import Model
from gguf_tools.targets.releases import RELEASES
from gguf_tools.tokenizer.names import ALGORITHMS, NAMES
from gguf_tools.tokenizer.wordpiece import ALGORITHM as WORDPIECE
from gguf_tools.tokenizer.wordpiece import CASED, LOWERCASE, STRIP_ACCENTS

NEWER_TOKENIZERS = frozenset(name for release in RELEASES.values() for name in release.tokenizers)
COMMON_TOKENIZERS = ALGORITHMS.union(NAMES) - NEWER_TOKENIZERS  # every build loads these
WITH_RULES = "gpt2"  # the other algorithms take no notice of a rule's name


def tokenizer_of(model: Model) -> str | None:
    """None if it has none yet, or is not for llama.cpp."""
    algorithm = stated(model.metadata, "tokenizer.ggml.model")
    if algorithm is None or model.traits.runtime:
        return None
    changes = (stated(model.metadata, f"tokenizer.ggml.{key}") for key in (LOWERCASE, STRIP_ACCENTS))
    if str(algorithm) == WORDPIECE and any(change is False for change in changes):
        return CASED
    name = stated(model.metadata, "tokenizer.ggml.pre", "") if str(algorithm) == WITH_RULES else algorithm
    return str(name)[:100] or "default"
