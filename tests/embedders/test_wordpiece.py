import pytest
from tokenizers import pre_tokenizers

import gguf_tools
from gguf_tools.errors import UnsupportedError
from tests.support.embedders import TEXTS, assert_same_ids, build, byte_level, wordpiece
from tests.support.files import edit_json
from tests.tokenizer.training import runtimes_from


def as_vocab_txt(folder, tokenizer):
    (folder / "tokenizer.json").unlink()
    tokenizer.model.save(str(folder))


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
def test_a_cased_one_takes_a_build_that_keeps_the_case(file, lowercase, tmp_path, out):
    build(tmp_path, "BertModel", tokenizer := wordpiece(lowercase))
    if file == "vocab.txt":
        as_vocab_txt(tmp_path, tokenizer)
        with edit_json(tmp_path, "tokenizer_config.json") as settings:
            settings["do_lower_case"] = lowercase
    report = gguf_tools.convert(tmp_path, out, sync=False)
    assert (report.target, report.oldest_build) == (("b9222", "b8819") if lowercase else ("latest", "latest"))
    assert_same_ids(tokenizer, out, runtimes_from(report.oldest_build), [*TEXTS, "the [MASK] ¤ fox", ""])


def test_an_added_token_may_be_spelled_as_a_piece(tmp_path, out):
    tokenizer = wordpiece()
    piece = next(text[2:] for text in sorted(tokenizer.get_vocab()) if text[:2] == "##" and len(text) > 3)
    tokenizer.add_tokens([piece, "zebra"])
    build(tmp_path, "BertModel", tokenizer)
    gguf_tools.convert(tmp_path, out, sync=False)
    assert_same_ids(tokenizer, out, texts=[f"the{piece} zebras {piece}"])
    assert gguf_tools.verify(tmp_path, out).ok


def test_other_ways_to_split_words_are_refused(tmp_path):
    tokenizer = wordpiece()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    build(tmp_path, "BertModel", tokenizer)
    with pytest.raises(UnsupportedError, match=r"WhitespaceSplit.*--pre-tokenizer"):
        gguf_tools.plan(tmp_path)
    as_vocab_txt(tmp_path, tokenizer)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UnsupportedError, match=r"BertJapaneseTokenizer.*--pre-tokenizer"):
        gguf_tools.plan(tmp_path)
    assert gguf_tools.plan(tmp_path, pre_tokenizer="default").size


@pytest.mark.parametrize(
    ("name", "train", "message"),
    [
        ("LlamaForCausalLM", wordpiece, "could not go on from a prompt"),
        ("BertModel", lambda: byte_level("<s> <s> $A"), "at most one on each side"),
    ],
)
def test_a_frame_that_llama_cpp_would_change_is_refused(name, train, message, tmp_path):
    build(tmp_path, name, train())
    with pytest.raises(UnsupportedError, match=message):
        gguf_tools.plan(tmp_path)
