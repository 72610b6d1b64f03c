"""The pipelines that models publish, each with the name of the llama.cpp rule that follows it best."""

from typing import NamedTuple

# A pipeline is the patterns whose matches it cuts out, one after another. These two stand for other steps.
BYTES = "ByteLevel"  # the patterns after it see each byte as a character
BEFORE = "the start of "  # in front of a pattern: a match stays with the text after it

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

DIGIT, DIGITS, THREE_DIGITS = r"\p{N}", r"\p{N}+", r"\p{N}{1,3}"
PUNCTUATION = r"[\p{P}!-/:-@\[-`{-~]"


def _words(digits: str, letters: str = r"\p{L}+", symbols: str = _SYMBOLS + r"[\r\n]*", spaces: str = _SPACES) -> str:
    """GPT-4's pattern, and its many variations."""
    return "|".join((CONTRACTION, _LEAD + letters, digits, symbols, spaces))


def _cased_words(ending: str, *digits: str, symbols: str = _SYMBOLS + r"[\r\n/]*") -> str:
    """GPT-4o's pattern, which begins a piece at each capital, and its variations."""
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}", f"{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return "|".join((*words, *digits, symbols, _SPACES))


GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = _words(THREE_DIGITS)
QWEN2 = _words(DIGIT)
O200K = _cased_words(f"{CONTRACTION}?", THREE_DIGITS)
TEKKEN = _cased_words("", DIGIT)
KIMI = r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"[\r\n/]", r"[\r\n]")

_HALVING_SPACES = "".join(rf"\s{{{1 << power}}}(?!\S)|" for power in range(9, 1, -1))
_JAIS2 = _words(THREE_DIGITS, spaces=rf"\s*[\r\n]+|{_HALVING_SPACES}\s{{1,2}}(?!\S)|\s{{1}}")
_PHRASES = _words(DIGIT, r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", _SYMBOLS + r"[\r\n/]?")
_BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"

_CHINESE_AND_KANA = "[一-龥\u3040-ゟ゠-ヿ]+"
_ASIAN = "[一-龥ࠀ-一가-\ud7ff]+"
_SIGNS = r" ?[\p{P}\p{S}]+"
_SIGNED_WORDS = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|""" + _SIGNS
_DEEPSEEK3 = rf"{_SIGNED_WORDS}[\r\n]*|{_SPACES}"
_CASED_LETTERS = (
    "A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-ʓʕ-ʯͰ-ͳͶͷͻ-ͽͿΆΈ-ΊΌΎ-ΡΣ-ϵϷ-ҁҊ-ԯԱ-ՖႠ-ჅᎠ-Ᏽᏸ-ᏽᲐ-ᲺᲽ-Ჿᴀ-ᴫᵫ-ᵷᵹ-ᶚḀ-ἕἘ-Ἕἠ-ὅὈ-Ὅὐ-ὗὙὛὝ"
    "Ὗ-\u1f7dᾀ-ᾴᾶ-ᾼ\u1fbeῂ-ῄῆ-ῌῐ-\u1fd3ῖ-\u1fdbῠ-Ῥῲ-ῴῶ-ῼℂℇℊ-ℓℕℙ-ℝℤ\u2126ℨ\u212a-ℭℯ-ℴℹℼ-ℿⅅ-ⅉⅎↃↄ"
    "Ⰰ-ⱻⱾ-ⳤⳫ-ⳮⳲⳳꙀ-ꙭꚀ-ꚛꜢ-ꝯꝱ-ꞇꞋ-ꞎꭰ-ꮿﬀ-ﬆﬓ-ﬗＡ-Ｚａ-ｚ\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb"
    "\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"
)
_DEEPSEEK2 = (r"[\r\n]", rf"\s?[{_CASED_LETTERS}]+", "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+", r"\s+$", _ASIAN, DIGIT)
_THOUSANDS = (
    DIGITS,
    r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
    r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
    r"\A\p{Nd}{3}|\G\p{Nd}{3}",
)
_UNSPACED_SCRIPTS = (
    "(?:[\u4e00-\u9fff\u3040-\u309f\u30a0-\u30ff\u3400-\u4dbf\uf900-\ufaff\uff65-\uff9f\u2f00-\u2fdf]+|[\u0e00-\u0e7f]+"
    "|[\u0e80-\u0eff]+|[\u1780-\u17ff]+|[\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff]+|[\uac00-\ud7af\u1100-\u11ff]+)"
)
_YOUTU_SCRIPTS = r"\p{Hangul}+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|" + _CHINESE_AND_KANA
_CHAMELEON_MARKERS = ("<sentinel:[0-9]+>", "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z", r"([\t\n]|    |  )")

_AT_NUMBERS = "at numbers, above all after several spaces"


class Rule(NamedTuple):
    name: str  # tokenizer.ggml.pre
    patterns: tuple[str, ...]
    ignores_merges: bool = False  # a piece that is a token is taken whole; no key can change this
    differs: str = ""  # where it departs from the pipeline, if ordinary texts meet that


# Of the names that split alike, each is one that the oldest builds load, and that means the same on all of them.
RULES = (
    Rule("llama-bpe", (LLAMA3,), ignores_merges=True),
    Rule("dbrx", (LLAMA3,)),
    Rule("qwen2", (QWEN2,)),
    Rule("qwen35", (_words(DIGIT, r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),)),
    Rule("seed-coder", (_words(DIGIT, symbols=r" ?[^\s\p{L}\p{N}\r\n]+"),)),
    Rule("ufakzeka", (QWEN2.removeprefix(f"{CONTRACTION}|"),)),
    Rule("k2-horizon", (_words(THREE_DIGITS, "(?:\\p{L}|\\p{M}|\u200c|\u200d)+"),)),
    Rule("jais-2", (_JAIS2,)),
    Rule("exaone-moe", (_PHRASES,)),
    Rule("minicpm5", (THREE_DIGITS, _words(DIGITS)), ignores_merges=True),
    Rule("laguna", (BEFORE + r"(?:\r?\n)+(?!\r?\n)", QWEN2), differs="at carriage returns, as in Windows' line ends"),
    Rule("gpt-4o", (O200K,)),
    Rule("kimi-k2", (KIMI,)),
    Rule("tekken", (TEKKEN,), ignores_merges=True),
    Rule("tekken-num3", (_cased_words("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}"),), ignores_merges=True),
    Rule("tiny_aya", (r"\d{1,3}(?=(?:\d{3})*\b)", O200K), differs=_AT_NUMBERS),
    Rule("youtu", (_YOUTU_SCRIPTS, _cased_words(f"{CONTRACTION}?", DIGIT)), ignores_merges=True),
    Rule("flint", (THREE_DIGITS, _CHINESE_AND_KANA, _cased_words(f"{CONTRACTION}?", symbols=_SIGNS + r"[\r\n]*"))),
    Rule("deepseek-v3", (THREE_DIGITS, _CHINESE_AND_KANA, _DEEPSEEK3)),
    Rule("spark2_5", (THREE_DIGITS, _CHINESE_AND_KANA, _SIGNED_WORDS + r"|[\r\n]|\s+(?!\S)|\s+", DIGIT)),
    Rule("afmoe", (*_THOUSANDS, _UNSPACED_SCRIPTS, _DEEPSEEK3), differs=f"in Thai, and {_AT_NUMBERS}"),
    Rule("deepseek-llm", _DEEPSEEK2),
    Rule("deepseek-coder", (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, DIGIT)),
    Rule("gpt-2", (GPT2,)),
    Rule("smollm", (DIGIT, GPT2)),
    Rule("chameleon", (*_CHAMELEON_MARKERS, DIGIT, PUNCTUATION, GPT2)),
    Rule("falcon", (f"{PUNCTUATION}+", GPT2, BYTES, DIGITS, "[0-9][0-9][0-9]")),
    # Falcon 3 and Falcon-H1. The rules that llama.cpp names after them are Llama 3's, which is further off.
    Rule("falcon", (f"{PUNCTUATION}+", GPT2, BYTES, DIGIT)),
    Rule("tekken", (f"{PUNCTUATION}+", TEKKEN, BYTES, "[0-9]"), True, "in whitespace beside punctuation"),
    Rule("poro-chat", (_BLOOM,)),
    Rule("viking", (_BLOOM, DIGIT)),
    Rule("superbpe", (DIGITS, r"(?=(\d{3})+(?!\d))")),
    Rule("zonos3", (r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)",)),
)
