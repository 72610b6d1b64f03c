"""From a pipeline's structure to llama.cpp's name for it."""

import json
import unicodedata
from itertools import pairwise

import pytest
import tokenizers
from tokenizers import pre_tokenizers

import gguf_tools
from gguf_tools.tokenizer.names import NAMES
from gguf_tools.tokenizer.rules import RULES
from tests.support.command import run
from tests.support.corpus import QWEN2
from tests.support.files import edit_json, gguf_metadata
from tests.support.runtimes import promised
from tests.support.stand_ins import add_blank_model
from tests.support.texts import AWKWARD
from tests.support.vocabularies import disagreements, library_encoder

ODD_RULE = {"Regex": r"\p{L}{1,5}|\s|[^\s\p{L}]"}


def has_marks(text):
    return any(unicodedata.category(char).startswith("M") for char in text)


def mixes_case_beyond_ascii(text):
    """llama.cpp knows the case of ASCII letters only."""
    return any(a.isalpha() and b.isupper() and not (a + b).isascii() for a, b in pairwise(text))


def has_tilde(text):
    return "~" in text


# Where llama.cpp's own splitting is off, by rule and build.
LIMITS = {
    ("gpt-4o", "b9222"): (has_marks, mixes_case_beyond_ascii),
    ("gpt-4o", "0.3.38"): (mixes_case_beyond_ascii,),
    ("tekken", "b9222"): (has_marks, mixes_case_beyond_ascii),
    ("tekken", "0.3.38"): (mixes_case_beyond_ascii,),
    ("kimi-k2", "b9222"): (has_marks,),
    ("kimi-k2", "0.3.38"): (has_marks,),
    ("deepseek-v3", "b9222"): (has_tilde,),
}


def train(folder, patterns, texts, ignore_merges=False):
    """Until each piece is one token, so that a split in another place shows in the ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=ignore_merges))
    splits = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    return add_blank_model(folder, tokenizer.get_vocab_size())


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_splits_as_its_patterns_do(rule, tmp_path, out):
    gguf_tools.convert(train(tmp_path, rule.patterns, AWKWARD, rule.ignores_merges), out, sync=False)
    assert gguf_metadata(out)["tokenizer.ggml.pre"] == rule.name
    for runtime in promised("b9222"):
        limits = LIMITS.get((rule.name, runtime.name), ())
        differing = disagreements(runtime, out, library_encoder(tmp_path))
        assert [text for text in differing if not any(limit(text) for limit in limits)] == [], runtime.name
        assert all(any(map(limit, differing)) for limit in limits), f"{runtime.name} has lost a limit"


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
        ("pre_tokenizer", {"type": "Whitespace"}, "neither byte-level"),
        ("model", {"type": "Unigram", "vocab": []}, "only BPE"),
    ],
)
def test_other_pipelines_are_refused(bpe, stage, step, mention):
    with edit_json(bpe, "tokenizer.json") as tokenizer:
        tokenizer[stage] = step
    with pytest.raises(gguf_tools.UnsupportedError, match=mention):
        gguf_tools.plan(bpe)


@pytest.mark.parametrize("name", ["llama-bp", "glm5", ""])
def test_a_name_that_a_build_would_not_load_is_a_usage_error(name, bpe, out):
    done = run(bpe, out, "--pre-tokenizer", name)
    assert (done.returncode, out.exists()) == (2, False)
    assert "llama-bpe" in done.stderr


def test_every_name_that_is_let_through_loads(bpe, out):
    assert {rule.name for rule in RULES} <= set(NAMES)
    for name in NAMES:
        gguf_tools.convert(bpe, out, pre_tokenizer=name, sync=False)
        assert all(runtime.stops(out) for runtime in promised("portable")), name


@pytest.mark.parametrize(("name", "refused"), [("qwen2", True), ("gpt-4o", False)])
def test_a_token_that_only_ignoring_merges_reaches(name, refused, tmp_path):
    train(tmp_path, next(rule.patterns for rule in RULES if rule.name == name), ["abc abd"], ignore_merges=True)
    assert not any("merges" in warning for warning in gguf_tools.plan(tmp_path).warnings)
    with edit_json(tmp_path, "tokenizer.json") as tokenizer:
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["xyz"] = len(vocabulary)
    add_blank_model(tmp_path, len(vocabulary))
    if refused:
        with pytest.raises(gguf_tools.UnsupportedError, match="changes the ids of xyz"):
            gguf_tools.plan(tmp_path)
    else:
        assert any("No merges lead to the tokens xyz" in warning for warning in gguf_tools.plan(tmp_path).warnings)


def test_qwen_differs_only_on_text_that_is_not_composed(out, runtime):
    assert json.loads((QWEN2 / "tokenizer.json").read_bytes())["normalizer"] == {"type": "NFC"}
    gguf_tools.convert(QWEN2, out, sync=False)
    decomposed = [text for text in AWKWARD if not unicodedata.is_normalized("NFC", text)]
    assert disagreements(runtime, out, library_encoder(QWEN2)) == decomposed != []
