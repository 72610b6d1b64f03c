"""Each family of encoders against transformers, on real builds."""

import ml_dtypes
import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import UnsupportedError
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
    unigram,
    wordpiece,
)
from tests.support.files import as_nvfp4, edit_json, edit_tensors, stored_nvfp4
from tests.support.runtimes import PASSING_NMSE, need
from tests.support.variants import assert_refused
from tests.tokenizer.training import runtimes_from

WINDOW = {"num_hidden_layers": 4, "local_attention": 10}
GEMMA = {"num_hidden_layers": 3, "num_key_value_heads": 2, "head_dim": 32, "sliding_window": 10}
GEMMA_1 = GEMMA | {"use_bidirectional_attention": True, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20}
GEMMA_2 = GEMMA | {"global_head_dim": 64, "hidden_size_per_layer_input": 32, "embedding_dim": 48}
UNRENAMED = {"saving": {"save_original_format": False}}
ENCODERS = {
    "bert": ("BertModel", wordpiece, {"layer_norm_eps": 0.01}),
    "bert-with-unigram": ("BertForMaskedLM", unigram, {}),
    "bert-pretraining": ("BertForPreTraining", wordpiece, {}),
    "roberta": ("RobertaForMaskedLM", byte_level, {"type_vocab_size": 1}),
    "xlm-roberta": ("XLMRobertaModel", unigram, {}),
    "camembert": ("CamembertForMaskedLM", unigram, {"pad_token_id": 4}),
    "distilbert": ("DistilBertForMaskedLM", wordpiece, {}),
    "nomic": ("NomicBertModel", wordpiece, {}),
    "nomic-as-in-memory": ("NomicBertForMaskedLM", wordpiece, UNRENAMED),
    "jina": ("JinaEmbeddingsV3Model", unigram, {}),
    "jina-as-in-memory": ("JinaEmbeddingsV3ForMaskedLM", unigram, UNRENAMED),
    "eurobert": ("EuroBertForMaskedLM", byte_level, {"num_key_value_heads": 2}),
    "modernbert": ("ModernBertForMaskedLM", byte_level, WINDOW),
    "modernbert-period": ("ModernBertModel", byte_level, WINDOW | {"global_attn_every_n_layers": 2}),
    "modernbert-without-window": ("ModernBertModel", byte_level, {"global_attn_every_n_layers": 1}),
    "modernbert-silu": ("ModernBertModel", byte_level, WINDOW | {"hidden_activation": "silu"}),
    "gemma": ("Gemma3TextModel", byte_level, GEMMA_1),
    "gemma-2": ("EmbeddingGemma2TextModel", byte_level, GEMMA_2),
}
CLASSIFIERS = {
    "bert": ("BertForSequenceClassification", {"num_labels": 1}),
    "roberta": ("RobertaForSequenceClassification", {}),
    "xlm-roberta": ("XLMRobertaForSequenceClassification", {"num_labels": 11}),
    "distilbert": ("DistilBertForSequenceClassification", {"num_labels": 3}),
    "modernbert": ("ModernBertForSequenceClassification", {"num_labels": 3, "classifier_pooling": "mean"}),
    "modernbert-cls": ("ModernBertForSequenceClassification", {"num_labels": 3}),
}


@pytest.mark.parametrize("case", ENCODERS)
def test_each_token_has_its_vector(case, tmp_path, out):
    name, train, settings = ENCODERS[case]
    model = build(tmp_path, name, tokenizer := train(), **settings)
    oldest = "latest" if case in ("modernbert-silu", "gemma-2") else "b8819"
    report = assert_gives(states(model), tmp_path, out, oldest)
    assert any("a vector for each token" in warning for warning in report.warnings)
    assert_same_ids(tokenizer, out, runtimes_from(oldest))
    assert gguf_tools.verify(tmp_path, out).faults == ()


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_a_classifier_gives_its_logits(case, tmp_path, out):
    name, settings = CLASSIFIERS[case]
    oldest = "latest" if case in ("distilbert", "modernbert-cls") else "b8819"
    report = assert_gives(logits(build(tmp_path, name, **settings)), tmp_path, out, oldest)
    assert any("segment ids" in warning for warning in report.warnings) == (case == "bert")
    assert gguf_tools.verify(tmp_path, out).faults == ()
    if oldest == "latest":
        with pytest.raises(UnsupportedError, match="b9222 is not known to run a classifier"):
            gguf_tools.plan(tmp_path, target="b9222")


@pytest.mark.parametrize("train", [wordpiece, unigram, byte_level])
def test_the_server_joins_a_pair_as_the_tokenizer_does(train, tmp_path, out):
    model = build(tmp_path, "BertForSequenceClassification", tokenizer := train(), num_labels=1, type_vocab_size=1)
    gguf_tools.convert(tmp_path, out, sync=False)
    expected = [logits(model, tokenizer.encode(TEXTS[0], text).ids)[0] for text in TEXTS]
    with server(out, "--reranking") as post:
        assert ranked(post, TEXTS[0], TEXTS) == pytest.approx(expected, abs=5e-3)


def test_the_names_of_the_first_checkpoints(tmp_path, out):
    model = build(tmp_path, "BertModel", wordpiece())
    with edit_tensors(tmp_path) as tensors:
        for name in [name for name in tensors if "LayerNorm" in name]:
            tensors[name.replace("weight", "gamma").replace("bias", "beta")] = tensors.pop(name)
        tensors["embeddings.position_ids"] = np.arange(128)[None]
    assert_gives(states(model), tmp_path, out)


def test_roberta_without_a_tokenizer_json(tmp_path, out):
    build(tmp_path, "RobertaModel", tokenizer := byte_level())
    (tmp_path / "tokenizer.json").unlink()
    tokenizer.model.save(str(tmp_path))
    gguf_tools.convert(tmp_path, out, sync=False)
    assert_same_ids(tokenizer, out)


def test_the_spellings_of_published_configs(tmp_path, out):
    nomic, modern = tmp_path / "nomic", tmp_path / "modern"
    model = build(nomic, "NomicBertModel", rope_parameters={"rope_theta": 50.0})
    (nomic / "config.json").write_text(
        '{"architectures": ["NomicBertModel"], "activation_function": "swiglu", "n_embd": 64, "n_head": 4,'
        '"n_inner": 96, "n_layer": 2, "n_positions": 8192, "rotary_emb_base": 50, "rotary_emb_fraction": 1.0,'
        '"rotary_emb_scale_base": null, "prenorm": false, "vocab_size": 512}'
    )
    assert_gives(states(model), nomic, out)
    older = {"global_rope_theta": 500.0, "local_rope_theta": 20.0, "global_attn_every_n_layers": 2}
    model = build(modern, "ModernBertModel", **WINDOW | older)
    with edit_json(modern) as config:
        config.update(older, rope_parameters=None, layer_types=None, position_embedding_type="absolute")
    assert_gives(states(model), modern, out)


def test_the_towers_of_the_second_gemma_are_left_out(tmp_path, out):
    model = build(tmp_path, "EmbeddingGemma2TextModel", **GEMMA_2)
    with edit_json(tmp_path) as config:
        config.update(text_config=dict(config), architectures=["EmbeddingGemma2Model"], model_type="embedding_gemma2")
    with edit_tensors(tmp_path) as tensors:
        tensors |= {f"language_model.{name}": tensors.pop(name) for name in list(tensors)}
        tensors["vision_tower.norm.weight"] = np.ones(4, np.float32)
    add_modules(tmp_path, pooling("mean"))
    assert_gives(POOLERS["mean"](states(model)), tmp_path, out, "latest")


def in_fp8(name, values):
    scale = np.abs(values).max() / np.float32(448)
    return {name: (values / scale).astype(ml_dtypes.float8_e4m3fn), f"{name}_scale": np.array(scale)}


@pytest.mark.parametrize(
    ("encoding", "target", "oldest", "sides"),
    [("nvfp4", "b9222", "b8819", 8), ("nvfp4", "latest", "latest", 12), ("fp8", "latest", "latest", 12)],
)
def test_every_scale_is_applied_once(encoding, target, oldest, sides, tmp_path, out):
    """The classifier's slots are not measured, so its pooler's scale is folded."""
    import torch

    wide = {"hidden_size": 256, "intermediate_size": 256, "num_labels": 64}
    model = build(tmp_path, "BertForSequenceClassification", wordpiece(), **wide)
    with edit_tensors(tmp_path) as tensors, torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2 and name.startswith(("bert.encoder", "bert.pooler")):
                tensors |= (as_nvfp4 if encoding == "nvfp4" else in_fp8)(name, tensors[name])
                is_fp8 = encoding == "fp8"
                stored = tensors[name].astype("f") * tensors[f"{name}_scale"] if is_fp8 else stored_nvfp4(tensors, name)
                parameter.copy_(torch.tensor(stored))
    report = assert_gives(logits(model), tmp_path, out, oldest, PASSING_NMSE, target=target)
    assert report.scales == {"side tensor": sides, "folded": 13 - sides, "trivial": 0}
    home = need("b9222" if target == "b9222" else "0.3.38").home
    assert gguf_tools.verify(tmp_path, out, runtime=home).faults == ()
    verdicts = {each.build: each.status for each in gguf_tools.inspect(out).builds}
    assert verdicts["latest"] == "right"
    assert (verdicts["b9222"] == "right") == (target == "b9222")


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("bert", "hidden_act", "relu"),
        ("bert", "is_decoder", True),
        ("bert", "position_embedding_type", "relative_key"),
        ("roberta", "pad_token_id", 511),
        ("distilbert", "activation", "relu"),
        ("nomic_bert", "moe_every_n_layers", 2),
        ("nomic_bert", "prenorm", True),
        ("nomic_bert", "rotary_emb_interleaved", True),
        ("eurobert", "attention_bias", True),
        ("modernbert", "norm_bias", True),
        ("modernbert", "hidden_activation", "relu"),
        ("modernbert", "layer_types", ["sliding_attention", "full_attention"]),
        ("ModernBertForSequenceClassification", "classifier_bias", True),
        ("Gemma3TextModel", "attn_logit_softcapping", 50.0),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(family, key, value):
    assert_refused(family, key, {key: value})


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ('{"architectures": ["MPNetForMaskedLM"]}', "bias for each distance.*but llama.cpp"),
        ('{"architectures": ["LlamaForSequenceClassification"], "model_type": "llama"}', "head that scores a text"),
    ],
)
def test_a_model_that_no_file_can_hold_is_refused_with_the_reason(config, reason, tmp_path):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(UnsupportedError, match=reason):
        gguf_tools.plan(tmp_path)
