"""From a pipeline's structure to llama.cpp's name for it."""

import json
import re
import unicodedata
from itertools import pairwise

import pytest

import gguf_tools
from gguf_tools.tokenizer.rules import BEFORE, LLAMA3, O200K, RULES
from tests.support.corpus import QWEN2
from tests.support.files import edit_json, gguf_metadata
from tests.support.stand_ins import add_blank_model
from tests.support.texts import AWKWARD
from tests.support.vocabularies import disagreements, library_encoder
from tests.tokenizer.training import runtimes_from, train_bytes

ODD_RULE = {"Regex": r"\p{L}{1,5}|\s|[^\s\p{L}]"}
# With what only a few rules care about.
TEXTS = [
    *AWKWARD,
    *(" " * 700 + "a", "1234567890" * 60, "İstanbul'da Ali'nin", "می\u200cخواهم", "of the same kind", "a/\n/b"),
    *("<sentinel:12>IMGIMGABZ", "ㄅㄆㄇ한글ㅋㅋ漢字かな", "x  =  10\n    20"),
]


def has_marks(text):
    return any(unicodedata.category(char).startswith("M") for char in text)


def mixes_case_beyond_ascii(text):
    """llama.cpp knows the case of ASCII letters only."""
    return any(a.isalpha() and b.isupper() and not (a + b).isascii() for a, b in pairwise(text))


def has(pattern):
    return re.compile(pattern).search


def has_number_beside_other_text(text):
    return any(map(str.isnumeric, text)) and not text.isdecimal()


def limits_of(rule, runtime):
    """Where llama.cpp's own splitting is off."""
    is_older = runtime.name != "0.3.38"
    cased = [mixes_case_beyond_ascii, *[has_marks] * is_older]
    tilde = [has("~")] * is_older
    return {
        "gpt-4o": cased,
        "tekken": cased + [has(r"\s[^\w\s]|\s_|[^\w\s]\s")] * bool(rule.differs),
        "tekken-num3": cased,
        "kimi-k2": [has_marks],
        "deepseek-v3": tilde,
        "afmoe": [has_number_beside_other_text, has("[\u0e00-\u0e3f]"), has("[\ue000-\uf8ff]"), *tilde],
        "laguna": [has("\r")],
        "tiny_aya": [has_number_beside_other_text],
    }.get(rule.name, [])


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_splits_as_its_patterns_do(rule, tmp_path, out):
    report = gguf_tools.convert(train_bytes(tmp_path, rule.patterns, TEXTS, rule.ignores_merges), out, sync=False)
    assert gguf_metadata(out)["tokenizer.ggml.pre"] == rule.name
    assert any("ids can differ" in warning for warning in report.warnings) == bool(rule.differs)
    for runtime in runtimes_from(report.oldest_build):
        limits = limits_of(rule, runtime)
        differing = disagreements(runtime, out, library_encoder(tmp_path), TEXTS)
        assert [text for text in differing if not any(limit(text) for limit in limits)] == [], runtime.name
        assert all(any(map(limit, differing)) for limit in limits), f"{runtime.name} has lost a limit"


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        (
            "qwen2",  # Ling's
            r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
        ),
        ("dbrx", LLAMA3.removesuffix("+")),
        ("dbrx", LLAMA3.replace(r"\r", "\r").replace(r"\n", "\n")),
        ("k2-horizon", LLAMA3.replace(r"?\p{L}+", r"?(?:\p{L}|\p{M}|\u200C|\u200D)+")),
    ],
)
def test_other_spellings_of_a_pattern(name, pattern, tmp_path, out):
    report = gguf_tools.convert(train_bytes(tmp_path, [pattern], TEXTS), out, sync=False)
    assert gguf_metadata(out)["tokenizer.ggml.pre"] == name
    for runtime in runtimes_from(report.oldest_build):
        assert disagreements(runtime, out, library_encoder(tmp_path), TEXTS) == []


@pytest.mark.parametrize("patterns", [[LLAMA3, "x"], [BEFORE + LLAMA3], [O200K.replace("{1,3}", "{1,4}")]])
def test_a_near_miss_is_refused(patterns, tmp_path):
    with pytest.raises(gguf_tools.UnsupportedError, match=r"a rule that llama\.cpp lacks"):
        gguf_tools.plan(train_bytes(tmp_path, patterns, ["abc"]))


def test_a_rule_that_llama_cpp_lacks_is_refused_and_can_be_overruled(bpe, out):
    with edit_json(bpe, "tokenizer.json") as tokenizer:
        tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"] = ODD_RULE
    with pytest.raises(gguf_tools.UnsupportedError, match="--pre-tokenizer NAME"):
        gguf_tools.convert(bpe, out)
    gguf_tools.convert(bpe, out, pre_tokenizer="falcon", sync=False)
    keys = gguf_metadata(out)
    assert (keys["tokenizer.ggml.pre"], keys["gguf_tools.overrides"]) == ("falcon", ["--pre-tokenizer falcon"])


@pytest.mark.parametrize(
    ("stage", "step", "mention"),
    [
        ("normalizer", {"type": "Lowercase"}, "Lowercase"),
        ("pre_tokenizer", {"type": "ByteLevel", "add_prefix_space": True}, "add_prefix_space"),
        ("pre_tokenizer", {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}, "by nothing"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "▁"}, "neither byte-level"),
        ("model", {"type": "WordLevel", "vocab": {}}, "only BPE, Unigram and WordPiece"),
    ],
)
def test_other_pipelines_are_refused(bpe, stage, step, mention):
    with edit_json(bpe, "tokenizer.json") as tokenizer:
        tokenizer[stage] = step
    with pytest.raises(gguf_tools.UnsupportedError, match=mention):
        gguf_tools.plan(bpe)


def with_unmerged_tokens(folder, rule, count):
    train_bytes(folder, next(each.patterns for each in RULES if each.name == rule), ["abc abd"], ignore_merges=True)
    assert not any("merges" in warning for warning in gguf_tools.plan(folder).warnings)
    with edit_json(folder, "tokenizer.json") as tokenizer:
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary |= {"xy" + "z" * (1 + index): len(vocabulary) + index for index in range(count)}
    return add_blank_model(folder, len(vocabulary))


@pytest.mark.parametrize(
    ("rule", "count", "mention"),
    [("qwen2", 1, "changes the ids of xyz"), ("gpt-4o", 9, "No merges lead to the tokens xyz")],
)
def test_a_few_tokens_that_only_ignoring_merges_reaches_get_a_warning(rule, count, mention, tmp_path):
    assert mention in " ".join(gguf_tools.plan(with_unmerged_tokens(tmp_path, rule, count)).warnings)


def test_many_such_tokens_are_refused(tmp_path):
    with pytest.raises(gguf_tools.UnsupportedError, match="changes the ids of xyz"):
        gguf_tools.plan(with_unmerged_tokens(tmp_path, "qwen2", 9))


def test_qwen_differs_only_on_text_that_is_not_composed(out, runtime):
    assert json.loads((QWEN2 / "tokenizer.json").read_bytes())["normalizer"] == {"type": "NFC"}
    gguf_tools.convert(QWEN2, out, sync=False)
    decomposed = [text for text in AWKWARD if not unicodedata.is_normalized("NFC", text)]
    assert disagreements(runtime, out, library_encoder(QWEN2)) == decomposed != []
