"""--size and --bits: the promise about the size, and where the bits go."""

import json
from contextlib import closing

import numpy as np
import pytest

import gguf_tools
from gguf_tools import OptionError, ggml
from gguf_tools.pipeline.samples import Effort, measure
from gguf_tools.storage import MemoryBlob, Reader, StoredTensor
from gguf_tools.weights import plain
from tests.support.command import run
from tests.support.corpus import LLAMA, MIXTRAL, QWEN3_FP8
from tests.support.files import edit_tensors, gguf_values
from tests.support.hub import Hub
from tests.support.imatrix import write_imatrix
from tests.support.runtimes import need, nmse
from tests.support.sparse import sparse_llama

UP, DOWN, NORM = "blk.2.ffn_up.weight", "blk.2.ffn_down.weight", "model.norm.weight"
SETTINGS = {"num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": False}


def random_llama(folder, change=lambda _: None, **settings):
    rng = np.random.default_rng(0)
    with edit_tensors(sparse_llama(folder, **SETTINGS | settings)) as tensors:
        for values in tensors.values():
            values[:] = rng.standard_normal(values.shape, np.float32) * 0.02 if values.ndim > 1 else 1
        change(tensors)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return random_llama(tmp_path_factory.mktemp("size") / "model")


def bits_of(report):
    return {tensor.name: ggml.TYPES[tensor.type].bits for tensor in report.tensors}


@pytest.mark.parametrize("bits", [2.9, 4.3, 12])
def test_the_bits_are_met(bits, model, out):
    report = gguf_tools.convert(model, out, bits=bits, sync=False)
    weights = sum(np.prod(tensor.shape) for tensor in report.tensors)
    assert 0.98 * bits <= 8 * out.stat().st_size / weights <= bits
    assert not report.warnings


def test_all_files_of_a_split_count(model, out):
    report = gguf_tools.convert(model, out, size="1.2M", split_max_tensors=2, sync=False)
    assert len(report.outputs) > 15
    assert 1_176_000 <= sum(path.stat().st_size for path in report.outputs) <= 1_200_000


@pytest.mark.parametrize(("folder", "bits"), [(LLAMA, 4.2), (MIXTRAL, 4.6), (QWEN3_FP8, 5)])
def test_a_quantized_source_shrinks_with_its_scales_applied(folder, bits, tmp_path, out):
    gguf_tools.convert(folder, tmp_path / "plain.gguf", outtype="f32", dequantize=True, sync=False)
    size = int((tmp_path / "plain.gguf").stat().st_size * bits / 32)
    report = gguf_tools.convert(folder, out, size=size, target="latest", sync=False)
    assert 0.98 * size <= out.stat().st_size <= size
    assert any(tensor.reason and ggml.TYPES[tensor.type].bits < 5 for tensor in report.tensors)
    values = gguf_values(out)
    for name, exact in gguf_values(tmp_path / "plain.gguf").items():
        scale = values.get(name.removesuffix("weight") + "scale", np.ones(1)).reshape(-1, *[1] * (exact.ndim - 1))
        assert nmse(values[name] * scale, exact) < 0.15, name  # Q2_K loses 0.09
    assert np.isfinite(need("0.3.38").logits(out, [1, 2, 3])).all()


def test_a_size_that_holds_everything_changes_nothing(out):
    report, whole = gguf_tools.plan(LLAMA, out, size="1G"), gguf_tools.plan(LLAMA, out)
    assert report.tensors == whole.tensors
    assert "of what --size allows" in str(report.warnings)


@pytest.mark.parametrize(("option", "value", "kind"), [("size", 1000, int), ("bits", 1, float)])
def test_too_small_a_size_is_refused_with_the_least_that_works(option, value, kind, model, out):
    with pytest.raises(OptionError, match=rf"--{option}: is too small.*--runtime") as refusal:
        gguf_tools.plan(model, out, **{option: value})
    least = kind(str(refusal.value).partition("Give ")[2].split()[0])
    assert gguf_tools.plan(model, out, **{option: least}).types["Q2_K"]["tensors"] == 30


def test_a_runtime_adds_the_codebooks(model, tmp_path, out):
    build, names = need("0.3.38"), (f"blk.{layer}.attn_{slot}.weight" for layer in range(4) for slot in "qk")
    imatrix = write_imatrix(tmp_path / "imatrix", dict.fromkeys(names, np.ones((1, 256))))
    report = gguf_tools.convert(model, out, bits=3.9, imatrix=imatrix, runtime=build.home, sync=False)
    assert "IQ3_XXS" in report.types
    assert np.isfinite(build.logits(out, [1, 2, 3])).all()


def test_tensor_types_come_first(model, out):
    report = gguf_tools.plan(model, out, size="1.3M", tensor_types={"blk.2.ffn": "f16"})
    assert bits_of(report)[UP] == 16
    assert 0.98 * 1.3e6 <= report.size <= 1.3e6


def test_bits_go_where_they_matter(model, out):
    bits = bits_of(gguf_tools.plan(model, out, bits=4.5))
    assert bits["token_embd.weight"] < bits["output.weight"]
    assert bits["blk.2.attn_q.weight"] < bits["blk.2.attn_v.weight"]


def test_the_values_decide(model, tmp_path, out):
    def change(tensors):
        tensors["model.layers.2.mlp.up_proj.weight"][:] = 0
        tensors[NORM][7] = 30

    before = bits_of(gguf_tools.plan(model, out, bits=4.5))
    after = bits_of(gguf_tools.plan(random_llama(tmp_path / "model", change), out, bits=4.5))
    assert after[UP] < before[UP]
    assert after["output.weight"] > before["output.weight"]


def test_a_layer_with_loud_inputs_gets_more(model, tmp_path, out):
    entries = {f"blk.{layer}.ffn_down.weight": np.full((1, 256), 400 if layer == 2 else 1) for layer in range(4)}
    bits = bits_of(gguf_tools.plan(model, out, bits=4.5, imatrix=write_imatrix(tmp_path / "imatrix", entries)))
    assert bits[DOWN] >= bits["blk.1.ffn_down.weight"] + 1


def stored(values):
    return StoredTensor("values", "F32", values.shape, MemoryBlob("values", np.float32(values).tobytes()), 0)


def test_errors_are_weighted_by_the_imatrix_and_found_in_a_transposed_matrix():
    values, kinds = np.random.default_rng(0).standard_normal((64, 1024)), [ggml.TYPES["Q4_K"]]
    sums = np.where(np.arange(1024) % 32, 1, 1000)[None]

    def error(weight, entry):
        return measure(weight, entry, kinds, Effort.among(1), None, Reader()).errors[kinds[0]]

    for weight in plain(stored(values)), plain(stored(values.T)).transpose():
        assert error(weight, None) == pytest.approx(0.005, rel=0.1)
        assert error(weight, stored(sums)) < 0.6 * error(weight, None)


def test_a_stream_gives_the_choice_of_a_local_run_and_reads_little(tmp_path, out):
    folder = random_llama(tmp_path / "large", intermediate_size=8192, num_hidden_layers=1)
    with closing(Hub(tmp_path / "home")) as hub:
        hub.add("acme/large", folder)
        done = run("acme/large", out, "--stream", "--bits", "4", "--dry-run", "--json", env=hub.environment())
    assert 0 < hub.sent(".safetensors") < 0.15 * (folder / "model.safetensors").stat().st_size
    local = gguf_tools.plan(folder, out, bits=4)
    assert [each["type"] for each in json.loads(done.stdout)["tensors"]] == [each.type for each in local.tensors]
