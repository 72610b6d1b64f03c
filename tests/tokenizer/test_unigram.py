"""Unigram, from SentencePiece's own file and from tokenizer.json."""

import pytest
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

import gguf_tools
from tests.support.files import edit_json, gguf_metadata, rewrite_gguf
from tests.support.runtimes import promised
from tests.support.texts import AWKWARD
from tests.support.vocabularies import disagreements, library_encoder
from tests.tokenizer.training import save, train_sentencepiece

AS_TYPED = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
MARK_SPACES = normalizers.Replace(" ", "▁")
# A run of one character can be cut in several ways that score alike. Rounding then decides.
DISTINCT = [text for text in AWKWARD if text.strip(" ") and not any(each * 3 in text for each in text)] + ["a   b"]


def differing(out, encode, texts=DISTINCT):
    return sorted({text for runtime in promised("portable") for text in disagreements(runtime, out, encode, texts)})


def stored_model(folder):
    return sentencepiece_model_pb2.ModelProto.FromString((folder / "tokenizer.model").read_bytes())


def as_json(folder, normalizer=None, pre_tokenizer=None):
    """Turns SentencePiece's file into the other."""
    pieces = [(piece.piece, piece.score) for piece in stored_model(folder).pieces]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    (folder / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    (folder / "tokenizer.model").unlink()
    return save(tokenizer, folder)


@pytest.mark.parametrize(
    "settings",
    [{}, AS_TYPED, AS_TYPED | {"add_dummy_prefix": False}, {"user_defined_symbols": ["<sep>", "Hello"]}],
    ids=["normalized", "as typed", "no prefix", "own pieces"],
)
def test_sentencepiece(settings, tmp_path, out):
    library = train_sentencepiece(tmp_path, spare_rows=3, **settings)
    assert gguf_tools.convert(tmp_path, out, sync=False).warnings == ()
    assert gguf_metadata(out)["tokenizer.ggml.model"] == "t5"
    assert differing(out, library.encode, [*DISTINCT, "a<sep>b <sep> c", "unseen ሀሀ letters"]) == []
    assert gguf_tools.verify(tmp_path, out).faults == ()


def test_only_bytes_that_are_characters_are_fallen_back_on(tmp_path, out):
    library = train_sentencepiece(tmp_path, byte_fallback=True, vocab_size=1200, **AS_TYPED)
    (warning,) = gguf_tools.convert(tmp_path, out, sync=False).warnings
    assert "characters that have no token" in warning
    assert library.is_byte(library.encode("\x03")[-1])
    assert differing(out, library.encode, [*DISTINCT, "a\x03b", "ሀ"]) == ["ሀ"]


def test_tokenizer_json_that_keeps_every_space(tmp_path, out):
    train_sentencepiece(tmp_path, **AS_TYPED)
    as_json(tmp_path, normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]))
    assert gguf_tools.convert(tmp_path, out, sync=False).warnings == ()
    # llama.cpp puts no space before a text of mere spaces.
    assert differing(out, library_encoder(tmp_path), [*DISTINCT, "<s>a</s> b", " "]) == [" "]
    assert gguf_tools.verify(tmp_path, out).faults == ()


def test_tokenizer_json_that_parts_words_never_uses_a_piece_across_them(tmp_path, out):
    library = train_sentencepiece(tmp_path, split_by_whitespace=False, **AS_TYPED)
    assert any("▁" in library.id_to_piece(number)[1:] for number in range(len(library)))
    as_json(tmp_path, pre_tokenizer=pre_tokenizers.Metaspace())
    (warning,) = gguf_tools.convert(tmp_path, out, sync=False).warnings
    assert "puts a space before the text" in warning
    texts = [*DISTINCT, "ሀ The quick brown fox jumps over the lazy dog", "aሀHello world"]
    assert differing(out, library_encoder(tmp_path), texts) == sorted({text for text in texts if text.startswith(" ")})


def test_verify_misses_the_normalizer(tmp_path, out):
    train_sentencepiece(tmp_path)
    gguf_tools.convert(tmp_path, out, sync=False)
    lost = "tokenizer.ggml.precompiled_charsmap", "gguf_tools.version"
    rewrite_gguf(out, lambda keys, _: list(map(keys.pop, lost)))
    assert [fault.subject for fault in gguf_tools.verify(tmp_path, out).faults] == [lost[0]]


@pytest.mark.parametrize(
    ("stage", "change", "mention"),
    [
        ("model", {"unk_id": None}, "no unknown token"),
        ("model", {"unk_id": 10**6}, "unk_id"),
        ("model", {"vocab": []}, "no vocabulary of pieces"),
        ("model", {"vocab": [["a", 1e300]]}, "no vocabulary of pieces"),
        ("model", {"vocab": [["a", 0], ["b", 0], ["c", 0], ["d", 0], ["d", 0]]}, "under two ids"),
        ("model", {"vocab": [["a"]]}, "no vocabulary of pieces"),
        ("normalizer", {"type": "NFC"}, "leaves spaces unmarked"),
        ("normalizer", {"type": "Lowercase"}, "Lowercase"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "!"}, "base64"),
        ("pre_tokenizer", {"type": "ByteLevel"}, "Unigram on bytes"),
    ],
)
def test_refusals(stage, change, mention, tmp_path):
    train_sentencepiece(tmp_path, **AS_TYPED)
    with edit_json(as_json(tmp_path, MARK_SPACES), "tokenizer.json") as content:
        content[stage] = (content[stage] or {}) | change
    with pytest.raises(gguf_tools.ConversionError, match=mention):
        gguf_tools.plan(tmp_path)


def test_a_damaged_normalizer_is_refused(tmp_path):
    train_sentencepiece(tmp_path)
    model = stored_model(tmp_path)
    model.normalizer_spec.precompiled_charsmap = model.normalizer_spec.precompiled_charsmap[:1000]
    (tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    with pytest.raises(gguf_tools.SourceError, match="normalizer is damaged"):
        gguf_tools.plan(tmp_path)
