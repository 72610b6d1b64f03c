"""Each of the files that a tokenizer can come in."""

import base64
import json

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

import gguf_tools
from gguf_tools.tokenizer import large_json
from gguf_tools.tokenizer.rules import KIMI, LLAMA3, TEKKEN
from tests.support.corpus import LLAMA, MIXTRAL
from tests.support.files import edit_json, gguf_metadata
from tests.support.texts import AWKWARD, MARKED
from tests.support.vocabularies import added_token, assert_same_ids, disagreements, library_encoder
from tests.tokenizer.ranks import BASE64, MODEL, tiktoken_encoder, write_ranks

PLAIN = [text for text in AWKWARD if text not in MARKED]


def convert(folder, out, **options):
    return gguf_tools.convert(folder, out, sync=False, **options)


@pytest.fixture
def bare(bpe):
    for path in bpe.glob("tokenizer*"):
        path.unlink()
    return bpe


@pytest.fixture
def ranked(bare):
    write_ranks(bare / "tiktoken.model")
    return bare


@pytest.fixture
def tekken(bare):
    with edit_json(bare, "tekken.json") as content:
        content["config"] = {"pattern": TEKKEN, "default_vocab_size": 510, "default_num_special_tokens": 4}
        content["vocab"] = [{"rank": rank, "token_bytes": token} for rank, token in enumerate([*BASE64, "SGVsbG8="])]
        content["special_tokens"] = [
            {"rank": rank, "token_str": text} for rank, text in enumerate(["[A]", "<s>", "</s>"])
        ]
    return bare


@pytest.mark.parametrize("kind", ["bpe", "spm"])
def test_tokenizer_json_alone(kind, request, out):
    folder = request.getfixturevalue(kind)
    (folder / "tokenizer.model").unlink(missing_ok=True)
    (folder / "tokenizer_config.json").unlink()
    convert(folder, out)
    texts = [*AWKWARD, "<s>a</s> b<|eot_id|>c"]
    assert_same_ids(out, library_encoder(folder, add_special=True), texts, add_special=True)


def test_tokenizer_model_alone(spm, out, runtime):
    for path in spm.glob("tokenizer*.json"):
        path.unlink()
    assert convert(spm, out).warnings == ()
    library = sentencepiece.SentencePieceProcessor(str(spm / "tokenizer.model"))
    assert disagreements(runtime, out, lambda text: library.encode(text, add_bos=True), add_special=True) == []
    assert runtime.stops(out) == {library.eos_id()}


def test_tokenizer_model_takes_added_tokens_from_both_configs(spm, out, runtime):
    (spm / "tokenizer.json").unlink()
    (spm / "added_tokens.json").write_text('{"<tool>": 512, "<|done|>": 513}')
    with edit_json(spm, "tokenizer_config.json") as config:
        config["added_tokens_decoder"]["514"] = {"content": "▁Zorb", "special": False}
        config |= {"eos_token": "<|done|>", "add_prefix_space": False}
    convert(spm, out)
    assert runtime.tokenize(out, ["<tool><|done|> Zorb"]) == [[512, 513, 514]]
    assert gguf_metadata(out)["tokenizer.ggml.token_type"][512:516] == [4, 3, 4, 5]


def test_metaspace_differs_after_special_tokens_and_says_so(spm, out, runtime):
    with edit_json(spm, "tokenizer.json") as tokenizer:
        tokenizer["normalizer"] = None
        tokenizer["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "first",
            "split": False,
        }
    (warning,) = convert(spm, out).warnings
    assert "after every special token" in warning
    texts = [*AWKWARD, "<s>Hello"]
    expected = [text for text in texts if text.startswith((" ", "<s>"))]
    assert disagreements(runtime, out, library_encoder(spm), texts) == expected


def test_vocab_and_merges(bare, out):
    (bare / "vocab.json").write_text(json.dumps(MODEL["vocab"]))
    with pytest.raises(gguf_tools.SourceError, match=r"no merges\.txt"):
        convert(bare, out)
    (bare / "merges.txt").write_bytes("\r\n".join(["#version: 0.2", *map(" ".join, MODEL["merges"])]).encode())
    with pytest.raises(gguf_tools.UnsupportedError, match="--pre-tokenizer NAME"):
        convert(bare, out)
    convert(bare, out, pre_tokenizer="llama-bpe")
    assert_same_ids(out, library_encoder(LLAMA))


@pytest.mark.parametrize("as_pairs", [True, False])
@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", None), ("utf-8-sig", 2), ("utf-16", 2)])
def test_merges_read_the_same_in_batches(bpe, out, encoding, indent, as_pairs):
    awkward = [['"', "\\"], ['],["', '"merges":['], ["é", "\n"]]
    merges = awkward * large_json.BATCH_SIZE + MODEL["merges"]
    content = json.loads((bpe / "tokenizer.json").read_bytes())
    content["model"]["merges"] = merges if as_pairs else list(map(" ".join, merges))
    (bpe / "tokenizer.json").write_text(json.dumps(content, indent=indent, ensure_ascii=False), encoding)
    convert(bpe, out)
    assert gguf_metadata(out)["tokenizer.ggml.merges"] == list(map(" ".join, merges))


def test_tekken_with_its_own_special_tokens(tekken, out, runtime):
    convert(tekken, out)
    assert disagreements(runtime, out, tiktoken_encoder(TEKKEN, first=4), PLAIN) == []
    assert runtime.tokenize(out, ["[A]<SPECIAL_3></s>"], add_special=True) == [[1, 0, 3, 2]]
    assert runtime.stops(out) == {2}


def test_kimi_is_known_by_its_class(ranked, out, runtime):
    specials = {"[BOS]": 506, "[EOS]": 507, "<|im_user|>": 508, "<|tool_call_begin|>": 510}
    with edit_json(ranked, "tokenizer_config.json") as config:
        config |= {"tokenizer_class": "TikTokenTokenizer", "bos_token": "[BOS]", "eos_token": "[EOS]"}
        config["added_tokens_decoder"] = {
            number: added_token(number, text, special=number < 510) for text, number in specials.items()
        }
    convert(ranked, out)
    texts = [*PLAIN, "<|im_user|>Hi<|tool_call_begin|>[EOS]"]
    assert disagreements(runtime, out, tiktoken_encoder(KIMI, specials), texts, add_special=True) == []
    assert gguf_metadata(out)["tokenizer.ggml.token_type"][506:511] == [3, 3, 3, 5, 4]


@pytest.mark.parametrize(
    ("spelling", "rule"),
    [
        ('"|".join([\n' + "".join(f'    r"""{part}""",\n' for part in KIMI.split("|")) + "])", "kimi-k2"),
        (f'(\n    r"{LLAMA3[:40]}"\n    r"{LLAMA3[40:]}"\n)', "llama-bpe"),
    ],
    ids=["list", "neighbours"],
)
def test_the_pattern_is_read_from_code_that_is_never_run(ranked, spelling, rule, out, tmp_path):
    witness = tmp_path / "ran"
    (ranked / "tokenization_x.py").write_text(f"open({str(witness)!r}, 'w')\npat_str = {spelling}\n")
    with edit_json(ranked, "tokenizer_config.json") as config:
        config |= {"tokenizer_class": "TikTokenTokenizer", "auto_map": {"AutoTokenizer": ["tokenization_x.X", None]}}
    convert(ranked, out)
    assert (gguf_metadata(out)["tokenizer.ggml.pre"], witness.exists()) == (rule, False)


def test_ranks_without_a_known_pattern_are_refused(ranked):
    with pytest.raises(gguf_tools.UnsupportedError, match="does not say how text is split"):
        gguf_tools.plan(ranked)
    (ranked / "tokenization_x.py").write_text(r'pat_str = r"\p{L}+|."')
    with pytest.raises(gguf_tools.UnsupportedError, match=r"a rule that llama\.cpp lacks"):
        gguf_tools.plan(ranked)


@pytest.mark.parametrize(
    ("old", "new", "mention"),
    [(" 300\n", " 301\n", "order of rank"), ("IQ== ", "I!== ", "base64"), ("IQ== ", "enp6eg== ", "single bytes")],
)
def test_damaged_ranks_are_refused(ranked, old, new, mention):
    (ranked / "tiktoken.model").write_text((ranked / "tiktoken.model").read_text().replace(old, new, 1))
    with pytest.raises(gguf_tools.SourceError, match=mention):
        gguf_tools.plan(ranked, pre_tokenizer="kimi-k2")


@pytest.mark.parametrize(
    "entry", [{"rank": 9, "token_bytes": "IQ=="}, {"rank": 300, "token_bytes": 5}, {"rank": 300}, 7]
)
def test_a_damaged_tekken_is_refused(tekken, entry):
    with edit_json(tekken, "tekken.json") as content:
        content["vocab"][300] = entry
    with pytest.raises(gguf_tools.SourceError, match=r"tekken\.json"):
        gguf_tools.plan(tekken)


def test_ranks_that_would_make_endless_merges_are_refused(ranked):
    with (ranked / "tiktoken.model").open("a") as file:
        file.writelines(f"{base64.b64encode(bytes(2 + index)).decode()} {506 + index}\n" for index in range(1000))
    with pytest.raises(gguf_tools.SourceError, match="MB of merges"):
        gguf_tools.plan(ranked, pre_tokenizer="kimi-k2")


def test_a_tokenizer_from_elsewhere(bare, out, runtime):
    (bare / "generation_config.json").write_text('{"eos_token_id": [2, 300]}')
    with pytest.raises(gguf_tools.SourceError, match="--tokenizer DIR"):
        convert(bare, out)
    convert(bare, out, tokenizer=MIXTRAL)
    assert disagreements(runtime, out, library_encoder(MIXTRAL)) == []
    assert runtime.stops(out) == {2, 300}
    assert gguf_metadata(out)["gguf_tools.overrides"] == [f"--tokenizer {MIXTRAL.name}"]


@pytest.mark.parametrize(("kind", "file"), [("tekken", "tekken.json"), ("ranked", "tiktoken.model")])
def test_any_damage_to_a_rank_file_is_a_refusal_or_harmless(kind, file, request):
    folder = request.getfixturevalue(kind)
    sound, outcomes = (folder / file).read_bytes(), set()
    pieces = st.sampled_from([b"", b"null", b"-1", b"[]", b"{}", b'"', b" ", b"\n", b"=", b"\xff", b"\\ud800", b"A"])

    @settings(max_examples=80)
    @given(st.integers(-200, 400), st.integers(0, 8), pieces)
    def check(place, length, piece):
        (folder / file).write_bytes(sound[:place] + piece + sound[place:][length:])
        try:
            outcomes.add(gguf_tools.plan(folder, pre_tokenizer="tekken").architecture)
        except gguf_tools.ConversionError:
            outcomes.add("refused")

    check()
    assert outcomes == {"llama", "refused"}
