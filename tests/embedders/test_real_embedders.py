"""Published models, by name and without flags, on llama-server. The large ones take GGUF_TOOLS_DOWNLOADS=all."""

import numpy as np
import pytest

import gguf_tools
from gguf_tools.errors import UnsupportedError
from tests.support.corpus import large, need_downloads
from tests.support.embedders import TEXTS, logits, ranked, server, states

BARS = {"auto": 1e-3, "f16": 1e-3, "q8_0": 1e-2}
SENTENCES = [
    *TEXTS,
    "How many people live in Berlin?",
    "Berlin has a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
    "def f(x): return x ** 2  # square",
    "Die Würde des Menschen ist unantastbar. " * 6 + "Ende",
]


def load(repo, kind="AutoModel"):
    need_downloads()
    import transformers

    return getattr(transformers, kind).from_pretrained(repo).eval(), transformers.AutoTokenizer.from_pretrained(repo)


def cosine_error(found, expected):
    found = np.reshape(found, expected.shape)
    lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
    return float((1 - (found * expected).sum(-1) / lengths).max())


@pytest.mark.parametrize(
    ("repo", "outtypes"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", BARS),
        pytest.param("intfloat/e5-small-v2", BARS, marks=large),
        pytest.param("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", BARS, marks=large),
        pytest.param("FacebookAI/roberta-base", BARS, marks=large),
        pytest.param("FacebookAI/xlm-roberta-base", BARS, marks=large),
        pytest.param("answerdotai/ModernBERT-base", BARS, marks=large),
    ],
)
def test_an_embedder(repo, outtypes, out):
    model, tokenizer = load(repo)
    expected = [states(model, tokenizer(text).input_ids) for text in SENTENCES]
    expected = expected if repo.endswith("-base") else [each.mean(0) for each in expected]
    for outtype in outtypes:
        gguf_tools.convert(repo, out, outtype=outtype, sync=False)
        with server(out, "--embeddings") as post:
            found = [post("/embedding", content=text)[0]["embedding"] for text in SENTENCES]
        error = max(map(cosine_error, found, expected))
        print(repo, outtype, error)
        assert error <= BARS[outtype]
    assert gguf_tools.verify(repo, out).faults == ()


def test_a_reranker(out):
    """The reference has no segment ids, as llama.cpp has none."""
    model, tokenizer = load(repo := "cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification")
    query = SENTENCES[5]
    expected = np.array([logits(model, tokenizer(query, text).input_ids)[0] for text in SENTENCES])
    for outtype, bar in BARS.items():
        report = gguf_tools.convert(repo, out, outtype=outtype, sync=False)
        with server(out, "--reranking") as post:
            error = np.abs(ranked(post, query, SENTENCES) - expected).max() / np.ptp(expected)
        print(repo, outtype, error)
        assert error <= bar
    assert any("segment ids" in warning for warning in report.warnings)


def test_mpnet_is_refused():
    need_downloads()
    with pytest.raises(UnsupportedError, match=r"but llama\.cpp has no encoder that does"):
        gguf_tools.plan("sentence-transformers/all-mpnet-base-v2")
