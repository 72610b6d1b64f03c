"""BPE that merges characters, and not bytes."""

import json

import pytest
import tokenizers
from tokenizers import normalizers, pre_tokenizers

import gguf_tools
from gguf_tools.tokenizer.vocabulary import BYTE_TOKENS
from tests.support.files import edit_json, gguf_metadata
from tests.support.texts import AWKWARD, MARKED
from tests.support.vocabularies import disagreements, library_encoder
from tests.tokenizer.training import runtimes_from, save, split

UNMARKED = [text for text in AWKWARD if text not in MARKED and "İ" not in text]  # its lower case has a mark
MARK_SPACES = normalizers.Replace(" ", "▁")


def train(folder, normalizer=None, pre_tokenizer=None, byte_tokens=BYTE_TOKENS, added=(), trained_with=None):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=bool(byte_tokens)))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, trained_with or pre_tokenizer
    specials = ["<unk>", "<s>", "</s>", *byte_tokens]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=1500, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(AWKWARD, trainer)
    content = json.loads(tokenizer.to_str())
    del content["added_tokens"][3:]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.add_tokens(list(added))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    return save(tokenizer, folder)


def differing(folder, out, texts=AWKWARD, **options):
    """On the builds that the summary promises."""
    runtimes = runtimes_from(gguf_tools.convert(folder, out, sync=False, **options).oldest_build)
    return {text for runtime in runtimes for text in disagreements(runtime, out, library_encoder(folder), texts)}


def named(out):
    return tuple(gguf_metadata(out)[f"tokenizer.ggml.{key}"] for key in ("model", "pre"))


def test_gemmas_pipeline_needs_no_rule_and_can_be_given_one(tmp_path, out):
    train(tmp_path, MARK_SPACES, trained_with=split(r"\n+"))
    texts = [*AWKWARD, "ሀ unseen", "<s>a</s> b"]
    assert (differing(tmp_path, out, texts), named(out)) == (set(), ("llama", "default"))
    assert differing(tmp_path, out, texts, pre_tokenizer="sarvam-moe") == set()
    assert (named(out), gguf_tools.plan(out).oldest_build) == (("gpt2", "sarvam-moe"), "b9222")


def test_a_space_before_the_first_text_only_is_exact_by_the_rule_for_it(tmp_path, out):
    first = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    train(tmp_path, pre_tokenizer=first, trained_with=pre_tokenizers.Sequence([first, split(r"\n+")]))
    assert differing(tmp_path, out, [*AWKWARD, "<s>Hello"], pre_tokenizer="domyn-small") == set()


def test_a_character_can_stand_for_its_byte(tmp_path, out):
    """As the tab does in Gemma 1."""
    assert differing(train(tmp_path, MARK_SPACES, byte_tokens=sorted(BYTE_TOKENS.keys() - {"<0x09>"})), out) == set()
    with pytest.raises(gguf_tools.UnsupportedError, match="a token for every byte"):
        gguf_tools.plan(train(tmp_path, MARK_SPACES, byte_tokens=sorted(BYTE_TOKENS.keys() - {"<0xE1>"})))


def test_digits_may_be_split_off_if_no_merge_has_one(tmp_path, out):
    digits = pre_tokenizers.Digits(individual_digits=True)
    assert differing(train(tmp_path, MARK_SPACES, digits), out) == set()
    with pytest.raises(gguf_tools.UnsupportedError, match="Digits"):
        gguf_tools.plan(train(tmp_path, MARK_SPACES, digits, trained_with=split("\n")))


def test_words_apart(tmp_path, out):
    lines = ["\n" * count for count in range(1, 40)]
    train(tmp_path, MARK_SPACES, pre_tokenizers.Metaspace(), added=lines, trained_with=split(r"\n+"))
    assert (differing(tmp_path, out), named(out)) == (set(), ("gpt2", "mmbert"))


def test_lowercase_words(tmp_path, out):
    normalizer = normalizers.Sequence([normalizers.Lowercase(), normalizers.Replace(tokenizers.Regex(r"\s+"), " ")])
    words = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), split(r"\s+|\w+|[^\w\s]+")])
    assert differing(train(tmp_path, normalizer, words, byte_tokens=()), out, [*UNMARKED, "ሀ unseen"]) == set()
    assert named(out) == ("gpt2", "soprano")


@pytest.mark.parametrize("normalizer", [None, normalizers.Lowercase()], ids=["cased", "lowercase"])
@pytest.mark.parametrize(
    "words", [pre_tokenizers.Whitespace(), pre_tokenizers.WhitespaceSplit()], ids=["signs", "spaces"]
)
def test_words_without_their_spaces(normalizer, words, tmp_path, out):
    assert differing(train(tmp_path, normalizer, words, byte_tokens=()), out, [*UNMARKED, "ሀ"]) == {"ሀ"}
    assert named(out) == ("whitespace", "whitespace")


def test_a_token_with_nul_does_not_abort_llama_cpp(spm, out, runtime):
    """It would be cut to the token before it. InternLM 2 has NUL alone."""
    with edit_json(spm, "tokenizer.json") as content:
        content["model"]["vocab"] |= {"\0": 512, "a\0": 513}
    assert "NUL characters" in " ".join(gguf_tools.convert(spm, out, sync=False).warnings)
    assert disagreements(runtime, out, library_encoder(spm)) == []
    assert gguf_tools.verify(spm, out).faults == ()
