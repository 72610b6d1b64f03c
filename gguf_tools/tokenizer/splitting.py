"""Names the rule by which a byte-level tokenizer splits text, from the structure of its pipeline."""

from typing import NamedTuple

from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Settings

WAY_OUT = "If one of llama.cpp's rules is close enough, pass --pre-tokenizer NAME."

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
DIGIT = r"\p{N}"
LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN2 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN35 = rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
)
TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + _SPACES,
)


class Rule(NamedTuple):
    name: str  # tokenizer.ggml.pre
    patterns: tuple[str, ...]
    ignores_merges: bool = False  # a piece that is a token is taken whole; no key can change this


# Only names that mean the same on every supported build: `pixtral` and `glm4` do not.
RULES = (
    Rule("llama-bpe", (LLAMA3,), ignores_merges=True),
    Rule("dbrx", (LLAMA3,)),
    Rule("qwen2", (QWEN2,)),
    Rule("qwen35", (QWEN35,)),
    Rule("gpt-4o", (O200K,)),
    Rule("tekken", (TEKKEN,), ignores_merges=True),
    Rule("deepseek-v3", DEEPSEEK3),
    Rule("smollm", (DIGIT, GPT2)),
    Rule("gpt-2", (GPT2,)),
)


def steps_of(stage: Settings, key: str) -> list[Settings]:
    """The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened."""
    if stage.text("type", "") == "Sequence":
        return [step for inner in stage.sections(key) for step in steps_of(inner, key)]
    return [stage] if stage else []


def find_rule(patterns: tuple[str, ...], ignores_merges: bool, file: str) -> Rule:
    # A line break may be spelled as an escape or as itself.
    patterns = tuple(pattern.replace("\r", r"\r").replace("\n", r"\n") for pattern in patterns)
    rules = [rule for rule in RULES if rule.patterns == patterns]
    if not rules:
        shown = " then ".join(patterns) or "nothing"
        raise UnsupportedError(
            f"{file}: its pre-tokenizer splits text by {shown}, a rule that llama.cpp lacks. {WAY_OUT}"
        )
    return next((rule for rule in rules if rule.ignores_merges == ignores_merges), rules[0])


def patterns_of(steps: list[Settings]) -> tuple[str, ...]:
    """The regular expressions that a byte-level pre-tokenizer applies in turn."""
    patterns = []
    for step in steps:
        kind, behavior = step.text("type"), (step.values.get("behavior"), step.values.get("invert", False))
        # Removing what does not match is the same as isolating what does, if a pattern covers all text.
        if (
            kind == "Split"
            and behavior in (("Isolated", False), ("Removed", True))
            and "Regex" in step.section("pattern")
        ):
            patterns.append(step.section("pattern").text("Regex"))
        elif kind == "Digits" and step.flag("individual_digits", False):
            patterns.append(DIGIT)
        elif kind == "ByteLevel" and step is steps[-1] and not step.flag("add_prefix_space", True):
            patterns += [GPT2] * step.flag("use_regex", True)
        else:
            raise unsupported_step(step, "pre-tokenizer")
    return tuple(patterns)


def unsupported_step(step: Settings, stage: str) -> UnsupportedError:
    detail = ", ".join(f"{key}={step.values[key]!r:.80}" for key in step if key != "type")
    return UnsupportedError(f"{step.file}: llama.cpp lacks its {stage} {step.text('type')}({detail}). {WAY_OUT}")
