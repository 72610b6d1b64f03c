"""sentence-transformers' modules, and decoders that embed or rerank."""

import json
import subprocess
import sys

import numpy as np
import pytest

import gguf_tools
from gguf_tools.architectures.parts.classifiers import NO, PROMPT, YES
from gguf_tools.errors import ConversionError
from tests.support.command import run
from tests.support.corpus import ROOT
from tests.support.embedders import (
    POOLERS,
    TEXTS,
    add_modules,
    assert_gives,
    assert_same_ids,
    build,
    byte_level,
    logits,
    pooling,
    ranked,
    server,
    states,
)
from tests.support.files import edit_json, gguf_data, gguf_metadata, write_tensors
from tests.support.hub import Hub

DECODER = {"num_key_value_heads": 2, "head_dim": 16}
GEMMA = DECODER | {"sliding_window": 10, "sliding_window_pattern": 2}
IDENTITY = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "lasttoken": "lasttoken", "max": "max_tokens"}


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


@pytest.mark.parametrize("mode", POOLERS)
def test_pooling_goes_into_the_file(mode, tmp_path, out):
    model = build(tmp_path, "RobertaForSequenceClassification")  # whose head sentence-transformers does not load
    flags = {f"pooling_mode_{flag}": each == mode for each, flag in FLAGS.items()}
    add_modules(tmp_path, ("Pooling", flags), ("Normalize", None))
    assert assert_gives(POOLERS[mode](states(model)), tmp_path, out).warnings == ()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Qwen3Model", DECODER), ("Qwen3ForCausalLM", DECODER), ("MistralModel", DECODER), ("Gemma3TextModel", GEMMA)],
)
def test_a_decoder_embeds_with_the_token_that_ends_its_text(name, settings, tmp_path, out):
    model = build(tmp_path, name, tokenizer := byte_level("$A </s>"), **settings)
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    add_modules(tmp_path, pooling("lasttoken"), ("Normalize", None))
    assert_gives(states(model)[-1], tmp_path, out)
    assert_same_ids(tokenizer, out)


@pytest.fixture
def gemma(tmp_path):
    """EmbeddingGemma with its dense modules, and the vector that it gives."""
    folder, rng = tmp_path / "gemma", np.random.default_rng(0)
    vector = states(build(folder, "Gemma3TextModel", **GEMMA, use_bidirectional_attention=True)).mean(0)
    shapes = (128, 64), (64, 128)
    dense = [("Dense", IDENTITY | {"out_features": rows, "in_features": columns}) for rows, columns in shapes]
    add_modules(folder, pooling("mean"), *dense, ("Normalize", None))
    for index, shape in enumerate(shapes, 2):
        matrix = rng.normal(0, 0.1, shape).astype(np.float32)
        write_tensors(folder / f"{index}_Dense/model.safetensors", {"linear.weight": matrix})
        vector = matrix @ vector
    return folder, vector


def test_the_dense_modules_are_kept_and_verified(gemma, out):
    folder, vector = gemma
    assert_gives(vector, folder, out)
    assert gguf_tools.verify(folder, out).ok
    write_tensors(folder / "3_Dense/model.safetensors", {"linear.weight": np.ones((64, 128), np.float32)})
    assert [fault.subject for fault in gguf_tools.verify(folder, out).faults] == ["dense_3.weight"]


def test_the_hub_and_the_drop_in_script_keep_them_too(gemma, tmp_path, out):
    folder, _ = gemma
    expected = gguf_data(gguf_tools.convert(folder, tmp_path / "local.gguf", sync=False).output)
    flags = "--outfile", out, "--outtype", "f32", "--sentence-transformers-dense-modules"
    subprocess.run([sys.executable, ROOT / "convert.py", folder, *flags], check=True, capture_output=True)
    assert gguf_data(out) == expected
    hub = Hub(tmp_path / "home")
    try:
        hub.add("acme/gemma", folder)
        for settings in {}, {"HF_HUB_OFFLINE": "1"}:
            out.unlink()
            run("acme/gemma", out, "--no-sync", env=hub.environment(**settings), check=True)
            assert gguf_data(out) == expected
    finally:
        hub.close()


@pytest.mark.parametrize("change", [{"bias": True}, {"activation_function": "torch.nn.Tanh"}, {"out_features": 32}])
def test_a_dense_module_that_llama_cpp_would_change_is_refused(change, gemma):
    with edit_json(gemma[0], "3_Dense/config.json") as config:
        config.update(change)
    with pytest.raises(ConversionError, match=f"^3_Dense/config.json: {min(change)} is"):
        gguf_tools.plan(gemma[0])


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([pooling("max")], "pools by max"),
        ([pooling(["cls", "mean"])], "pools by cls"),
        ([("Pooling", None)], "1_Pooling/config.json: is named in modules.json, but is missing"),
        ([pooling("cls"), ("Dense", {})], "the Dense module 2_Dense, which a file of bert cannot keep"),
        ([pooling("cls"), ("LayerNorm", {})], "LayerNorm.*no such module after Pooling"),
        ([("Dense", {})], "no such module after Transformer"),
        ([("LogitScore", {"true_token_id": 7})], "a LogitScore module"),
        ('[{"type": "custom_st.Transformer"}]', "custom_st.Transformer.*as the model"),
        ('[{"type": "sentence_transformers.models.Transformer", "path": "../x"}]', "in the folder itself"),
        ("[1]", "modules.json: modules is"),
        ("[", "modules.json: is not valid JSON"),
    ],
)
def test_a_module_that_cannot_be_kept_is_refused(modules, message, tmp_path):
    build(tmp_path, "BertModel")
    if isinstance(modules, str):
        (tmp_path / "modules.json").write_text(modules)
    else:
        add_modules(tmp_path, *modules)
    with pytest.raises(ConversionError, match=message):
        gguf_tools.plan(tmp_path)


def test_what_is_left_to_the_caller_is_said(tmp_path):
    build(tmp_path, "BertModel")
    add_modules(tmp_path, ("Pooling", {"pooling_mode": "mean", "include_prompt": False}))
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": "Q: ", "text": ""}}))
    (tmp_path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    pooled, prompts, case = gguf_tools.plan(tmp_path).warnings
    assert ("out of the pooling" in pooled, prompts.endswith('query "Q: ".'), "lower case" in case) == (True,) * 3


@pytest.mark.parametrize("count", [1, 3])
def test_qwen3_classifies(count, tmp_path, out):
    scores = logits(build(tmp_path, "Qwen3ForSequenceClassification", **DECODER, num_labels=count))
    report = assert_gives(softmax(scores if count > 1 else np.append(scores, 0)), tmp_path, out)
    assert any("no prompt for reranking" in warning for warning in report.warnings)
    assert gguf_tools.verify(tmp_path, out).ok


@pytest.mark.parametrize("tokens", [{"true_token_id": 9, "false_token_id": 7}, {"true_token_id": 9}])
def test_qwen3_scores_the_tokens_that_its_module_names(tokens, tmp_path, out):
    scores = logits(build(tmp_path, "Qwen3ForCausalLM", **DECODER))[-1]
    add_modules(tmp_path, ("LogitScore", tokens))
    assert_gives(softmax(np.array([scores[9], scores[7] if len(tokens) > 1 else 0])), tmp_path, out)
    assert "tokenizer.chat_template.rerank" not in gguf_metadata(out)


def test_qwen3_reranker_is_known_by_its_name_and_gets_its_prompt(tmp_path, out):
    folder, tokenizer = tmp_path / "Qwen3-Reranker-0.6B", byte_level("$A")
    large = {"vocab_size": 10_000, "max_position_embeddings": 512, "tie_word_embeddings": True}
    model = build(folder, "Qwen3ForCausalLM", tokenizer, **DECODER | large)
    gguf_tools.convert(folder, out, sync=False)
    prompts = (PROMPT.format(query=TEXTS[0], document=text) for text in TEXTS[:3])
    expected = [softmax(logits(model, tokenizer.encode(prompt).ids)[-1, [YES, NO]])[0] for prompt in prompts]
    with server(out, "--reranking") as post:
        assert ranked(post, TEXTS[0], TEXTS[:3]) == pytest.approx(expected, abs=2e-3)
