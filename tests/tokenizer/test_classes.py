"""Tokenizers that come as Python code, laid out as their publishers lay them out."""

import json

import pytest
from gguf import TokenType

import gguf_tools
from gguf_tools.tokenizer.rules import LLAMA3, QWEN2
from tests.support.files import edit_json, gguf_metadata
from tests.support.stand_ins import add_blank_model
from tests.support.texts import AWKWARD
from tests.support.vocabularies import added_token, assert_same_ids
from tests.tokenizer.ranks import RANKS, tiktoken_encoder, write_ranks
from tests.tokenizer.training import train_sentencepiece

SENTENCEPIECE_BPE = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "vocab_size": 1000,
}


def configure(folder, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def described(ids, **flags):
    return {number: added_token(number, text, **flags) for text, number in ids.items()}


@pytest.mark.parametrize(
    ("file", "name", "specials"),
    [
        ("qwen.tiktoken", "QWenTokenizer", "<|endoftext|> <|im_start|> <|im_end|> <|extra_0|>"),
        ("hy.tiktoken", "HYTokenizer", "<|endoftext|> <|startoftext|> <|bos|> <|eos|> <|pad|> <|extra_0|>"),
    ],
)
def test_special_tokens_that_only_the_code_lists(file, name, specials, tmp_path, out, runtime):
    ids = {text: number for number, text in enumerate(specials.split(), len(RANKS))}
    ids["<|extra_204|>"] = ids["<|extra_0|>"] + 204
    write_ranks(tmp_path / file)
    configure(tmp_path, tokenizer_class=name)
    assert gguf_tools.convert(add_blank_model(tmp_path, 768), out, sync=False).warnings == ()
    assert_same_ids(out, tiktoken_encoder(QWEN2, ids), [*AWKWARD, " a".join(ids)], add_special=True)
    assert ids["<|endoftext|>"] in runtime.stops(out)


def test_glm4_has_ranks_in_tokenizer_model_and_three_ends(tmp_path, out, runtime):
    texts = ["<|endoftext|>", "[gMASK]", "<sop>", "<|user|>", "<|assistant|>", "<|observation|>"]
    ids = {text: number for number, text in enumerate(texts, len(RANKS))}
    ends = [ids[text] for text in ("<|endoftext|>", "<|user|>", "<|observation|>")]
    write_ranks(tmp_path / "tokenizer.model")
    (tmp_path / "tokenization_chatglm.py").write_text(f"    pat_str = {json.dumps(LLAMA3)}\n")
    configure(tmp_path, tokenizer_class="ChatGLM4Tokenizer", eos_token=texts[0], added_tokens_decoder=described(ids))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    (warning,) = gguf_tools.convert(add_blank_model(tmp_path, 528), out, sync=False).warnings
    assert f"adds the ids {[ids['[gMASK]'], ids['<sop>']]} to every text" in warning
    assert_same_ids(out, tiktoken_encoder(LLAMA3, ids), [*AWKWARD, "[gMASK]<sop><|user|>\nHi<|assistant|>"])
    assert runtime.stops(out) == set(ends)


def test_chatglm3_has_roles_after_its_pieces(tmp_path, out, runtime):
    library = train_sentencepiece(tmp_path, spare_rows=16, **SENTENCEPIECE_BPE)
    configure(tmp_path, tokenizer_class="ChatGLMTokenizer")
    assert "words that contain sop" in " ".join(gguf_tools.convert(tmp_path, out, sync=False).warnings)
    assert_same_ids(out, library.encode, [*AWKWARD, "people"])
    (ids,) = runtime.tokenize(out, ["[gMASK]sop<|system|><|user|><|assistant|><|observation|>"])
    assert [number - len(library) for number in ids] == [1, 3, 5, 6, 7, 8]
    assert runtime.stops(out) == {library.eos_id(), ids[3], ids[5]}


def test_internlm2_renames_spare_pieces_in_its_config(tmp_path, out, runtime):
    spare = ["[UNUSED_TOKEN_145]", "[UNUSED_TOKEN_146]"]
    library = train_sentencepiece(tmp_path, user_defined_symbols=spare, add_dummy_prefix=False, **SENTENCEPIECE_BPE)
    ids = dict(zip(["<|im_end|>", "<|im_start|>"], library.piece_to_id(spare), strict=True))
    configure(tmp_path, tokenizer_class="InternLM2Tokenizer", eos_token="</s>", added_tokens_decoder=described(ids))
    gguf_tools.convert(tmp_path, out, sync=False)
    assert_same_ids(out, lambda text: library.encode(text, add_bos=True), add_special=True)
    assert runtime.tokenize(out, ["<|im_start|>a<|im_end|>"]) == [
        [ids["<|im_start|>"], *library.encode("a"), ids["<|im_end|>"]]
    ]
    assert runtime.stops(out) == {library.eos_id(), ids["<|im_end|>"]}
    assert gguf_metadata(out)["tokenizer.ggml.token_type"][ids["<|im_end|>"]] == TokenType.CONTROL


def test_baichuan_adds_no_bos_and_has_roles_among_its_pieces(tmp_path, out):
    roles = ["<reserved_106>", "<reserved_107>"]
    library = train_sentencepiece(tmp_path, user_defined_symbols=roles, add_dummy_prefix=False, **SENTENCEPIECE_BPE)
    with edit_json(tmp_path, "tokenizer_config.json") as config:
        config |= {"tokenizer_class": "BaichuanTokenizer", "add_bos_token": False}
    assert gguf_tools.convert(tmp_path, out, sync=False).warnings == ()
    assert_same_ids(out, library.encode, [*AWKWARD, "<reserved_106>你好 a<reserved_107>"], add_special=True)
