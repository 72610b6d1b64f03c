"""Tiny random embedders and classifiers, and what llama.cpp makes of their files."""

import json
import socket
import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

import gguf_tools
from tests.support.models import EXACT_NMSE, randomize
from tests.support.runtimes import RUNTIMES, need, nmse
from tests.tokenizer.training import runtimes_from

TEXTS = [
    "The quick brown fox jumps over the lazy dog.",
    "Paris is the capital of France, isn't it?",
    "naïve café, 3.14159 and 1,000,000",
    "Unbelievably long-winded tokenization: snake_case CamelCase",
    "Привет, мир! 你好，世界。",
]
SMALL = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
IDS = np.random.default_rng(0).integers(8, 300, 48)
POOLERS = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def wordpiece(lowercase=True):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    trainer = tokenizers.trainers.WordPieceTrainer(vocab_size=160, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = _template("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", {"[CLS]": 0, "[SEP]": 2})
    return tokenizer


def unigram():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = tokenizers.trainers.UnigramTrainer(special_tokens=specials, unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = _template("<s> $A </s>", "<s> $A </s> </s> $B </s>", {"<s>": 0, "</s>": 2})
    return tokenizer


def byte_level(single=None):
    """As RoBERTa's, unless it has a template."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<s>", "<pad>", "</s>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    roberta = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.post_processor = _template(single, f"{single} $B", {"<s>": 0, "</s>": 2}) if single else roberta
    return tokenizer


def _template(single, pair, ids):
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=list(ids.items()))


def build(folder, name, tokenizer=None, saving=None, **settings):
    """Saves a random F32 model of this class, and returns it."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    if name.startswith("DistilBert"):
        settings = {"hidden_dim": SMALL["intermediate_size"]} | settings
    model = randomize(kind(kind.config_class(**SMALL | settings, attn_implementation="eager")))
    model.save_pretrained(folder, **saving or {})
    (tokenizer or byte_level()).save(str(folder / "tokenizer.json"))
    return model


def add_modules(folder, *modules):
    """Each is a class of sentence-transformers and its config."""
    entries = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        entries.append({"path": f"{index}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            (folder / f"{index}_{kind}").mkdir(exist_ok=True)
            (folder / f"{index}_{kind}/config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(entries))


def pooling(mode):
    return "Pooling", {"pooling_mode": mode}


def states(model, ids=IDS):
    import torch

    with torch.no_grad():
        return model.base_model(torch.tensor(ids)[None]).last_hidden_state[0].numpy()


def logits(model, ids=IDS):
    import torch

    with torch.no_grad():
        return model(torch.tensor(ids)[None]).logits[0].numpy()


def vectors(runtime, path, ids=IDS):
    data = np.asarray(ids, np.int32).tobytes()
    done = subprocess.run([runtime.home / "vector_judge", path], input=data, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-1500:]
    return np.frombuffer(done.stdout, np.float32)


def assert_gives(expected, folder, out, oldest="b8819", bar=EXACT_NMSE, **options):
    """On every build from the oldest, which the report must name."""
    report = gguf_tools.convert(folder, out, sync=False, **options)
    assert report.oldest_build == oldest
    errors = {runtime.name: nmse(vectors(runtime, out), expected.ravel()) for runtime in runtimes_from(oldest)}
    assert max(errors.values(), default=0) <= bar, errors
    return report


def assert_same_ids(tokenizer, out, runtimes=None, texts=TEXTS):
    for runtime in RUNTIMES.values() if runtimes is None else runtimes:
        assert runtime.tokenize(out, texts, add_special=True) == [tokenizer.encode(text).ids for text in texts]


@contextmanager
def server(path, *flags):
    """A function that posts to llama-server, which runs on this machine for as long as it is needed."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [need("b9222").home / "bin/llama-server", "--model", path, "--host", "127.0.0.1", "--port", str(port)]
    flags = "--threads", "1", "--parallel", "1", "--ctx-size", "512", "--no-warmup", "--fit", "off", *flags
    with subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            deadline = time.monotonic() + 300
            while not _is_ready(port):
                assert child.poll() is None, "llama-server has ended"
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield lambda route, **body: _ask(port, "POST", route, json.dumps(body))
        finally:
            child.kill()


def _ask(port, method, route, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request(method, route, body)
        return json.load(connection.getresponse())


def _is_ready(port):
    try:
        return _ask(port, "GET", "/health") == {"status": "ok"}
    except OSError:
        return False


def ranked(post, query, documents):
    results = post("/rerank", query=query, documents=documents)["results"]
    return np.array([each["relevance_score"] for each in sorted(results, key=lambda each: each["index"])])
