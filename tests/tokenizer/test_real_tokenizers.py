"""Published tokenizers: llama.cpp must give the ids that their own libraries give."""

import base64
import importlib
import json
import shutil
from unicodedata import is_normalized

import pytest
import sentencepiece
import tiktoken
from gguf import TokenType

import gguf_tools
from gguf_tools.gguf_file import pack_header, read_header, unpack
from gguf_tools.storage import LocalFile
from gguf_tools.tokenizer.rules import RULES
from tests.support.corpus import download
from tests.support.packages import unpacked_wheel
from tests.support.planning import tokenizer_keys
from tests.support.runtimes import need, promised
from tests.support.stand_ins import add_blank_model
from tests.support.texts import AWKWARD, MARKED
from tests.support.vocabularies import added_token, assert_same_ids, disagreements, library_encoder
from tests.tokenizer.training import pipeline


def convert(folder, size, out):
    return gguf_tools.convert(add_blank_model(folder, size), out, sync=False)


def mistral_file(name):
    return unpacked_wheel("mistral-common", "1.13.1") / "mistral_common/data" / name


def assert_same_within_limits(out, encode, split_at_marks):
    """Under two rules, b9222 splits words at their combining marks. No key changes that."""
    for runtime in promised("b9222"):
        assert disagreements(runtime, out, encode) == (split_at_marks if runtime.name == "b9222" else [])


@pytest.mark.parametrize(
    "repo", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "ibm-granite/granite-4.0-350m"]
)
def test_tokenizer_json(repo, tmp_path, out):
    source = download(repo, ["tokenizer*.json", "config.json"])
    shutil.copy(source / "tokenizer.json", tmp_path)
    convert(tmp_path, json.loads((source / "config.json").read_bytes())["vocab_size"], out)
    assert_same_ids(out, library_encoder(source), [*AWKWARD, "a<|endoftext|> b<|im_start|>\n<|end_of_text|>"])


def test_pythia_has_added_tokens_of_spaces(tmp_path, out):
    shutil.copy(download("EleutherAI/pythia-70m", ["tokenizer.json"]) / "tokenizer.json", tmp_path)
    convert(tmp_path, 50304, out)
    assert_same_ids(out, library_encoder(tmp_path), [text for text in AWKWARD if is_normalized("NFC", text)])


@pytest.mark.parametrize(
    ("repo", "file", "name"),
    [
        ("google-t5/t5-small", "spiece.model", "spiece.model"),
        ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model", "tokenizer.model"),
    ],
)
def test_unigram_in_sentencepiece(repo, file, name, tmp_path, out):
    library = sentencepiece.SentencePieceProcessor(str(shutil.copy(download(repo, [file]) / file, tmp_path / name)))
    convert(tmp_path, len(library), out)
    for runtime in promised("b9222"):
        # Repeated letters can be cut into the same pieces in another order, with the same score.
        ids = runtime.tokenize(out, AWKWARD)
        assert list(map(sorted, ids)) == list(map(sorted, library.encode(AWKWARD)))
        assert len(disagreements(runtime, out, library.encode)) <= 6


@pytest.mark.parametrize(("repo", "size"), [("google-t5/t5-small", 32128), ("FacebookAI/xlm-roberta-base", 250_002)])
def test_unigram_in_tokenizer_json(repo, size, tmp_path, out):
    shutil.copy(download(repo, ["tokenizer.json"]) / "tokenizer.json", tmp_path)
    convert(tmp_path, size, out)
    assert_same_ids(out, library_encoder(tmp_path), [text for text in AWKWARD if "\x85" not in text])


def stored_vocabulary(name):
    return need("0.3.38").home / f"vendor/llama.cpp/models/ggml-vocab-{name}.gguf"


def rebuilt(name, **pipeline):
    """A tokenizer.json, from llama.cpp's copy of a vocabulary."""
    stored = read_header(LocalFile(stored_vocabulary(name))).metadata
    tokens, types, merges = (unpack(stored[f"tokenizer.ggml.{key}"]) for key in ("tokens", "token_type", "merges"))
    vocabulary = {text: number for number, text in enumerate(tokens) if types[number] != TokenType.UNUSED}
    return pipeline | {
        "added_tokens": [added_token(number, text) for number, text in enumerate(tokens) if types[number] in (2, 3, 4)],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [merge.split(" ") for merge in merges]},
    }, len(tokens)


@pytest.mark.parametrize(
    ("name", "rule"),
    {
        "falcon": "falcon",
        "mpt": "gpt-2",
        "starcoder": "smollm",
        "command-r": "smollm",
        "deepseek-llm": "deepseek-llm",
        "deepseek-coder": "deepseek-coder",
    }.items(),
)
def test_a_vocabulary_that_comes_with_llama_cpp(name, rule, tmp_path, out):
    """Beside it are texts, and the ids that the published tokenizer gave them. These bear out the pipeline."""
    steps = pipeline(next(each.patterns for each in RULES if each.name == rule))
    content, size = rebuilt(name, pre_tokenizer=json.loads(steps.__getstate__()))
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    encode = library_encoder(tmp_path)
    texts, ids = (stored_vocabulary(name).with_suffix(f".gguf.{end}").read_bytes().decode() for end in ("inp", "out"))
    texts = texts.split("\n__ggml_vocab_test__\n")[:-1]
    assert list(map(encode, texts)) == [list(map(int, line.split())) for line in ids.splitlines()]
    garbling = "ü" if "share their ids" in " ".join(convert(tmp_path, size, out).warnings) else None
    assert_same_ids(out, encode, [text for text in (*AWKWARD, *texts) if garbling not in set(text)])


def test_gpt2_from_vocab_and_merges(tmp_path, out):
    source = download("openai-community/gpt2", ["tokenizer.json", "vocab.json", "merges.txt"])
    for name in "vocab.json", "merges.txt":
        shutil.copy(source / name, tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    convert(tmp_path, 50257, out)
    assert_same_ids(out, library_encoder(source))


@pytest.mark.parametrize("name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_241114.model.v7"])
def test_mistral_sentencepiece(name, tmp_path, out):
    library = sentencepiece.SentencePieceProcessor(str(shutil.copy(mistral_file(name), tmp_path / "tokenizer.model")))
    convert(tmp_path, len(library), out)
    assert_same_ids(out, lambda text: library.encode(text, add_bos=True), add_special=True)


def test_tekken(tmp_path, out):
    stored = json.loads(shutil.copy(mistral_file("tekken_240911.json"), tmp_path / "tekken.json").read_bytes())
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in stored["vocab"][:130_072]}
    # mistral-common builds this, and puts its special tokens first.
    library = tiktoken.Encoding("tekken", pat_str=stored["config"]["pattern"], mergeable_ranks=ranks, special_tokens={})
    convert(tmp_path, 131_072, out)
    marked = [MARKED[index] for index in (0, 1, 3, 5)]
    assert_same_within_limits(out, lambda text: [rank + 1000 for rank in library.encode(text)], marked)
    text = "[INST][/INST][TOOL_CALLS][SYSTEM_PROMPT]<SPECIAL_999></s>"
    assert promised("b9222")[0].tokenize(out, [text], add_special=True) == [[1, 3, 4, 9, 17, 999, 2]]


@pytest.fixture
def meta_tokenizer(tmp_path, out, monkeypatch):
    """Converts Meta's own file, with nothing beside it, and returns Meta's own encoder."""

    def load(family):
        home = unpacked_wheel("llama-models", "0.3.0")
        monkeypatch.syspath_prepend(home)
        library = importlib.import_module(f"llama_models.{family}.tokenizer").Tokenizer.get_instance()
        shutil.copy(home / "llama_models" / family / "tokenizer.model", tmp_path)
        assert convert(tmp_path, library.n_words, out).warnings == ()
        return lambda text, bos=False: library.encode(text, bos=bos, eos=False, allowed_special="all")

    return load


def test_llama3(meta_tokenizer, out):
    encode = meta_tokenizer("llama3")
    chat = "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|><|python_tag|><|eom_id|><|end_of_text|>"
    assert_same_ids(out, lambda text: encode(text, bos=True), [*AWKWARD, chat], add_special=True)


def test_llama4(meta_tokenizer, out):
    encode = meta_tokenizer("llama4")
    assert_same_within_limits(out, encode, [MARKED[index] for index in (0, 1, 2, 3, 5)])
    chat = "<|begin_of_text|><|header_start|>user<|header_end|>\n\nHi<|eot|><|eom|><|end_of_text|>"
    assert disagreements(promised("b9222")[0], out, encode, [chat]) == []


def test_gemma(tmp_path, out):
    """Gemma 4's vocabulary, rebuilt from llama.cpp's copy, under its own algorithm and under Gemma 3's."""
    content, size = rebuilt("gemma-4", normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
    content["model"]["byte_fallback"] = True
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    encode = library_encoder(tmp_path)
    for architecture in "gemma4", "gemma3":
        keys = tokenizer_keys(tmp_path, architecture, size)
        out.write_bytes(pack_header({"general.architecture": architecture} | keys, []))
        assert_same_ids(out, encode, [*AWKWARD, "<bos><|turn>user\n Hi<turn|>\n<|channel>thought"])
