"""Finds out which of the newer splitting rules a runtime loads."""

from gguf import TokenType

from gguf_tools.checks.probing.specimen import PROMPT
from gguf_tools.checks.probing.trial import Trial
from gguf_tools.gguf_file import Metadata
from gguf_tools.targets.tokenizers import NEWER_TOKENIZERS, WITH_RULES
from gguf_tools.tokenizer.wordpiece import CASED, LOWERCASE


def loaded_tokenizers(trial: Trial) -> frozenset[str]:
    """A build refuses a file whose rule it has no name for."""
    keys = _vocabulary(trial.specimen.model.vocabulary_size)
    rules = NEWER_TOKENIZERS - {CASED}
    loaded = {name for name in rules if trial.logits({}, keys | {"tokenizer.ggml.pre": name}) is not None}
    # Only a build that reads this key minds its type.
    return frozenset(loaded | {CASED} if trial.logits({}, {f"tokenizer.ggml.{LOWERCASE}": ""}) is None else loaded)


def _vocabulary(size: int) -> Metadata:
    """Some rules add BOS whatever the file says. So all do here, and one merge keeps the prompt's number of tokens."""
    tokens = ["<s>", *PROMPT, PROMPT[:2]]
    types = [TokenType.CONTROL, *[TokenType.NORMAL] * (size - 1)]
    keys: Metadata = {
        "model": WITH_RULES,
        "tokens": tokens + [f"[PAD{number}]" for number in range(len(tokens), size)],
        "token_type": list(map(int, types)),
        "merges": [" ".join(PROMPT[:2])],
        "bos_token_id": 0,
        "add_bos_token": True,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
