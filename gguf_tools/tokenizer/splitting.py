"""Names the rule by which a byte-level tokenizer splits text, from the structure of its pipeline."""

import difflib
from typing import NamedTuple

from gguf_tools.errors import OptionError, UnsupportedError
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
_NOT_HAN = r"&&[^\p{Han}]]"
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}" + _NOT_HAN).replace(r"[\r\n/]", r"[\r\n]")
SEED_CODER = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{_SPACES}"
DEEPSEEK_CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", DIGIT)
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + _SPACES,
)

# Other ways to write the same thing.
SPELLINGS = {
    "\r": r"\r",
    "\n": r"\n",
    r"\p{N}{1}": DIGIT,
    "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])": _CONTRACTION,
}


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
    Rule("deepseek-coder", DEEPSEEK_CODER),
    Rule("kimi-k2", (KIMI,)),
    Rule("seed-coder", (SEED_CODER,)),
    Rule("smollm", (DIGIT, GPT2)),
    Rule("gpt-2", (GPT2,)),
)
# The libraries of these ignore merges, and llama.cpp has no rule that does.
ALWAYS_MERGING = ("gpt-4o", "kimi-k2")

# The names that every supported build loads.
NAMES = """
    a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
    deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3
    gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
    jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe
    llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral
    poro-chat qwen2 qwen35 refact roberta-bpe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe
    tekken tiny_aya trillion viking youtu
""".split()  # noqa: SIM905


def check_rule_name(name: str) -> None:
    if name not in NAMES:
        nearest = difflib.get_close_matches(name[:100], NAMES, 1, 0)[0]
        raise OptionError(
            f"--pre-tokenizer: {name} is not a name that every supported llama.cpp build loads. "
            f"The nearest is {nearest}; there are {', '.join(NAMES)}."
        )


def steps_of(stage: Settings, key: str) -> list[Settings]:
    """The steps of a normalizer, pre-tokenizer or post-processor, with sequences flattened."""
    if stage.text("type", "") == "Sequence":
        return [step for inner in stage.sections(key) for step in steps_of(inner, key)]
    return [stage] if stage else []


def find_rule(patterns: tuple[str, ...], ignores_merges: bool, file: str) -> Rule:
    for other, usual in SPELLINGS.items():
        patterns = tuple(pattern.replace(other, usual) for pattern in patterns)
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
