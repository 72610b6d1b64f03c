"""Names the rule by which a byte-level tokenizer splits text, from the structure of its pipeline."""

import re

from gguf_tools.errors import UnsupportedError
from gguf_tools.storage import Settings
from gguf_tools.tokenizer.rules import BEFORE, BYTES, CONTRACTION, DIGIT, DIGITS, GPT2, PUNCTUATION, RULES, Rule

WAY_OUT = "If one of llama.cpp's rules is close enough, pass --pre-tokenizer NAME."

# Other ways to write the same thing.
SPELLINGS = {
    "\r": r"\r",
    "\n": r"\n",
    "\t": r"\t",
    r"\p{N}{1}": DIGIT,
    "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])": CONTRACTION,
    "'(?i:[sdmt]|ll|ve|re)": CONTRACTION,
    "'(?:[sSdDmMtT]|[lL][lL]|[vV][eE]|[rR][eE])": CONTRACTION,
    # What follows these cannot match anything that they would give back.
    r"[^\r\n\p{L}\p{N}]?+\p{L}+": r"[^\r\n\p{L}\p{N}]?\p{L}+",
    r"[^\s\p{L}\p{N}]++[\r\n]*": r"[^\s\p{L}\p{N}]+[\r\n]*",
    r"|\s*[\r\n]|": r"|\s*[\r\n]+|",
}
LAST_SPACE = r"|\s+(?!\S)|\s"  # with or without a +, only one is left to match
ESCAPED_LETTER = r"\\u(?!00)([0-9A-Fa-f]{4})"


def steps_of(stage: Settings, key: str) -> list[Settings]:
    """The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened."""
    if stage.text("type", "") == "Sequence":
        return [step for inner in stage.sections(key) for step in steps_of(inner, key)]
    return [stage] if stage else []


def find_rule(patterns: tuple[str, ...], ignores_merges: bool, file: str) -> Rule:
    patterns = tuple(map(_as_usual, patterns))
    rules = [rule for rule in RULES if rule.patterns == patterns]
    if not rules:
        shown = " then ".join(patterns) or "nothing"
        raise UnsupportedError(
            f"{file}: its pre-tokenizer splits text by {shown}, a rule that llama.cpp lacks. {WAY_OUT}"
        )
    return next((rule for rule in rules if rule.ignores_merges == ignores_merges), rules[0])


def _as_usual(pattern: str) -> str:
    for other, usual in SPELLINGS.items():
        pattern = pattern.replace(other, usual)
    if r"\u" in pattern:
        pattern = re.sub(ESCAPED_LETTER, lambda escape: chr(int(escape[1], 16)), pattern)
    return f"{pattern}+" if pattern.endswith(LAST_SPACE) else pattern


def patterns_of(steps: list[Settings]) -> tuple[str, ...]:
    """The regular expressions that a pre-tokenizer applies in turn."""
    patterns = []
    for step in steps:
        match step.text("type"), step.values.get("behavior"), step.values.get("invert", False):
            # Removing what does not match is the same as isolating what does, if a pattern covers all text.
            case ("Split", "Isolated", False) | ("Split", "Removed", True) if "Regex" in step.section("pattern"):
                patterns.append(step.section("pattern").text("Regex"))
            case "Split", "MergedWithNext", False if "Regex" in step.section("pattern"):
                patterns.append(BEFORE + step.section("pattern").text("Regex"))
            case "Digits", _, _:
                patterns.append(DIGIT if step.flag("individual_digits", False) else DIGITS)
            case "Punctuation", "Isolated" | None, _:
                patterns.append(PUNCTUATION)
            case "Punctuation", "Contiguous", _:
                patterns.append(f"{PUNCTUATION}+")
            case "ByteLevel", _, _ if not step.flag("add_prefix_space", True):
                patterns += [GPT2] * step.flag("use_regex", True) + [BYTES] * (step is not steps[-1])
            case _:
                raise unsupported_step(step, "pre-tokenizer")
    return tuple(patterns)


def unsupported_step(step: Settings, stage: str) -> UnsupportedError:
    detail = ", ".join(f"{key}={step.values[key]!r:.80}" for key in step if key != "type")
    return UnsupportedError(f"{step.file}: llama.cpp lacks its {stage} {step.text('type')}({detail}). {WAY_OUT}")
