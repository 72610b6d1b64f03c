"""Pickles and models in memory give the tensors that the same model gives as safetensors."""

import json
import pathlib
import sys
import zipfile
from contextlib import closing

import pytest
import torch
import transformers
from safetensors.torch import load_file

import gguf_tools
from gguf_tools import InMemory, OptionError, SourceError, UnsupportedError
from gguf_tools.options import Reading
from gguf_tools.pipeline import read_source
from gguf_tools.storage import LocalFile
from tests.support.command import run
from tests.support.corpus import LLAMA, QWEN3_FP8, writable_copy
from tests.support.files import gguf_data, gguf_metadata
from tests.support.hub import Hub
from tests.support.models import assert_same_logits, build_model

CONFIG = json.loads((LLAMA / "config.json").read_bytes())


def state_of(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def data(source, out):
    return gguf_data(gguf_tools.convert(source, out, sync=False).output)


@pytest.fixture
def expected(tmp_path):
    return data(LLAMA, tmp_path / "expected.gguf")


@pytest.fixture
def folder(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    return folder


def as_views(state):
    """Matrices that lie sideways, and vectors in the middle of a larger storage."""
    return {
        name: tensor.T.contiguous().T if tensor.ndim == 2 else torch.stack([tensor * 0, tensor])[1]
        for name, tensor in state.items()
    }


def test_a_pickle_is_read_in_place(folder, out, expected):
    torch.save(state_of(LLAMA), folder / "pytorch_model.bin")
    (folder / "training_args.bin").write_bytes(b"not weights")
    assert data(folder, out) == expected
    assert [type(shard) for shard in read_source(folder, Reading()).shards] == [LocalFile]


def test_shards_of_pickles_with_views(folder, out, expected):
    items = list(as_views(state_of(LLAMA)).items())
    shards = {f"pytorch_model-0000{part + 1}-of-00002.bin": dict(items[part::2]) for part in (0, 1)}
    for name, state in shards.items():
        torch.save(state, folder / name)
    homes = {tensor: name for name, state in shards.items() for tensor in state}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
    assert data(folder, out) == expected

    (folder / "pytorch_model-00002-of-00002.bin").unlink()
    with pytest.raises(SourceError, match=r"00002-of-00002\.bin: is missing"):
        gguf_tools.plan(folder)


def test_the_format_before_zip(tmp_path, out):
    model = build_model(folder := tmp_path / "old", "llama", tie_word_embeddings=True)
    expected = data(folder, out)
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    assert data(folder, out) == expected


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again(compression, folder, out, expected):
    torch.save(state_of(LLAMA), original := out.with_name("original.bin"))
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(folder / "pytorch_model.bin", "w", compression) as new:
        for name in sorted(old.namelist()):
            new.writestr(name, old.read(name))
    assert data(folder, out) == expected


def test_a_pickle_streams_from_the_hub(folder, out, expected, tmp_path):
    torch.save(state_of(LLAMA), folder / "pytorch_model.bin")
    with closing(Hub(tmp_path / "home")) as hub:
        hub.add("acme/old", folder)
        assert run("acme/old", out, "--stream", env=hub.environment()).returncode == 0
    assert (gguf_data(out), hub.cached()) == (expected, [])


def test_a_pickles_code_is_not_run(folder, tmp_path):
    class Marker:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    torch.save({"model.norm.weight": Marker()}, folder / "pytorch_model.bin")
    with pytest.raises(SourceError, match="only running its code"):
        gguf_tools.plan(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [[torch.ones(2)], {"model": {"a": torch.ones(2)}}, {"step": 3}])
def test_a_pickle_that_is_no_state_dict(content, folder):
    torch.save(content, folder / "pytorch_model.bin")
    with pytest.raises(SourceError, match="state dict"):
        gguf_tools.plan(folder)


@pytest.mark.parametrize("kept", [0, 3, 5000, -30])
def test_a_pickle_that_is_cut_short(kept, folder):
    torch.save(state_of(LLAMA), path := folder / "pytorch_model.bin")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(SourceError, match="is damaged"):
        gguf_tools.plan(folder)


def test_a_small_pickle_cannot_ask_for_much_memory(folder):
    path = folder / "pytorch_model.bin"
    torch.save({"model.norm.weight": torch.ones(1).expand(1 << 20, 1 << 20)}, path)
    with pytest.raises(SourceError, match="more values than it holds"):
        gguf_tools.plan(folder)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(1 << 20))
    with pytest.raises(SourceError, match="unpacks to over"):
        gguf_tools.plan(folder)


def test_without_torch_the_extra_is_named(folder, monkeypatch):
    (folder / "pytorch_model.bin").touch()
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UnsupportedError, match="`torch` extra"):
        gguf_tools.plan(folder)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "norm_topk_prob": True}),
        ("mixtral", {}),
    ],
)
def test_a_model_in_memory_has_its_own_logits(model_type, settings, tmp_path, out):
    model = build_model(tmp_path / "saved", model_type, **settings)
    model.config.architectures = None  # as before it is first saved
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLAMA)
    assert_same_logits(model, InMemory(model, tokenizer, name="Fresh"), out)
    saved = tmp_path / "saved.gguf"
    assert gguf_data(out) == data(tmp_path / "saved", saved)
    ours, theirs = gguf_metadata(out), gguf_metadata(saved)
    assert ours["general.name"] == "Fresh"
    assert all(ours[key] == value for key, value in theirs.items() if key.startswith("tokenizer."))


@pytest.mark.parametrize("source", [LLAMA, QWEN3_FP8], ids=["nvfp4", "fp8"])
def test_a_quantized_state_dict(source, out, tmp_path):
    config = json.loads((source / "config.json").read_bytes())
    assert data(InMemory(as_views(state_of(source)), source, config), out) == data(source, tmp_path / "saved.gguf")


def test_a_tensor_that_changes_meanwhile_is_caught(out):
    state = state_of(LLAMA)
    with pytest.raises(SourceError, match=r"model\.norm\.weight: changed"):
        gguf_tools.convert(InMemory(state, LLAMA, CONFIG), out, progress=lambda *_: state["model.norm.weight"].add_(1))
    assert not out.exists()


@pytest.mark.parametrize(
    ("source", "error", "mention"),
    [
        (InMemory({"a": torch.ones(2, device="meta")}, LLAMA, CONFIG), SourceError, "offloaded"),
        (InMemory({"a": torch.ones(2).to_sparse()}, LLAMA, CONFIG), UnsupportedError, "sparse"),
        (InMemory({}, LLAMA), OptionError, "config: is missing"),
        (InMemory({}, None, CONFIG), OptionError, "tokenizer"),
        (InMemory(3, LLAMA, CONFIG), OptionError, "weights"),
        ({"a": torch.ones(2)}, OptionError, "InMemory"),
    ],
)
def test_refusals_in_memory(source, error, mention):
    with pytest.raises(error, match=mention):
        gguf_tools.plan(source)
