"""Added tokens that swallow the whitespace beside them.

GGUF has no key for this. llama.cpp does it, after a token, if the model's name says Phi-3. So the name has to follow
the tokenizer: a renamed Phi-3 needs the word, and any other model must not have it.
"""

import re

from gguf_tools.errors import some_of
from gguf_tools.tokenizer.vocabulary import Vocabulary

PHI3 = re.compile(r"(phi)-?3", re.IGNORECASE | re.ASCII)
SPARED = {"<unk>", "<s>", "<|endoftext|>"}
REQUIRED = {*SPARED, "</s>"}  # or a file with such a name fails to load


def is_like_phi3(vocabulary: Vocabulary, size: int) -> bool:
    """Whether llama.cpp's stripping suits more tokens than it harms. Warns of those that are left wrong."""
    added = [token for token in vocabulary.added.values() if token.id < size]
    wrong_without = [token.text for token in added if token.lstrip or token.rstrip]
    wrong_with = [token.text for token in added if token.lstrip or token.rstrip == (token.text in SPARED)]
    strips = len(wrong_with) < len(wrong_without) and REQUIRED.issubset(vocabulary.tokens[:size])
    if wrong := wrong_with if strips else wrong_without:
        vocabulary.warnings.append(
            f"llama.cpp cannot strip whitespace beside {some_of(wrong)} as this tokenizer does, so ids differ where a "
            "space or a line break touches such a token."
        )
    return strips


def fit_name(name: str, strips: bool) -> str:
    if not strips:
        return PHI3.sub(r"\1 3", name)
    return name if PHI3.search(name) else f"{name} (Phi-3 tokenizer)"
