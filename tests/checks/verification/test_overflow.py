"""Which tensor is blamed for a wrong run."""

import math

import pytest

import gguf_tools
from gguf_tools.checks.probing import CPU, Device, Node, find_runtime
from gguf_tools.checks.verification.overflow import first_departure, first_overflow
from gguf_tools.checks.verification.running import PROMPT
from gguf_tools.gguf_file import read_file
from gguf_tools.progress import Watch
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2
from tests.support.files import gguf_tensors, rewrite_gguf
from tests.support.runtimes import RUNTIMES, need


@pytest.fixture
def overflowing(out):
    gguf_tools.convert(QWEN2, out, sync=False)
    rewrite_gguf(out, lambda _, tensors: tensors["blk.1.ffn_norm.weight"][0].fill(3e38))
    return out


def blamed(result):
    return [fault.subject for fault in result.faults if fault.kind == "overflow"]


@pytest.mark.parametrize("name", RUNTIMES)
def test_each_build_names_the_first_tensor_that_is_not_finite(name, overflowing):
    result = gguf_tools.verify(QWEN2, overflowing, runtime=need(name).home)
    assert (blamed(result), result.device, result.device_error) == (["blk.1.ffn_norm.weight"], "CPU", None)


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_sound_run_shows_every_product_and_no_overflow(name, out):
    gguf_tools.convert(MIXTRAL, out, sync=False)
    with find_runtime(need(name).home, Watch()) as runtime:
        nodes = runtime.trace(out, PROMPT, 1, CPU, "")
    matrices = {name for name, tensor in gguf_tensors(out).items() if len(tensor.shape) > 1} - {"token_embd.weight"}
    assert {node.weight for node in nodes if node.is_product and node.peak > 0} == matrices
    assert all(math.isfinite(node.peak) for node in nodes)


@pytest.mark.parametrize(
    ("trace", "subjects", "note"),
    [
        (r"^output\.", ["output.weight"], "An earlier tensor"),
        (r"blk\.0\.", [], "tensors that were traced on CPU overflows"),
        ("no such name", [], "matches no tensor"),
    ],
)
def test_a_pattern_narrows_the_search(trace, subjects, note, overflowing):
    result = gguf_tools.verify(QWEN2, overflowing, runtime=need("0.3.38").home, trace=trace)
    assert blamed(result) == subjects
    assert note in result.notes[-1]


def test_programs_alone_say_that_they_cannot_trace(overflowing):
    result = gguf_tools.verify(QWEN2, overflowing, runtime=need("b9222").home / "bin")
    assert ("logits", "not finite") in [(fault.subject, fault.kind) for fault in result.faults]
    assert "cannot show which tensor" in result.notes[-1]


@pytest.mark.parametrize(
    ("weight", "on_gpu", "on_cpu", "way_out"),
    [
        ("blk.0.ffn_down.weight", math.inf, 1e6, "power of two"),
        ("blk.0.ffn_down.weight", 65504, 6e4, "power of two"),  # only a partial sum was too large
        ("blk.0.ffn_down.weight", 3e4, 1e6, "power of two"),
        ("output.weight", 65504, 1e6, "No side scale"),
        ("blk.0.ffn_down.weight", 1e6, 1e6, None),  # summed in F32
        ("blk.0.ffn_down.weight", 6e4, 6e4, None),
    ],
)
def test_a_product_is_blamed_only_if_the_gpu_could_not_hold_it(weight, on_gpu, on_cpu, way_out, out):
    gguf_tools.convert(LLAMA, out, sync=False)
    traces = ([Node("product", weight, True, peak)] for peak in (on_gpu, on_cpu))
    fault = first_overflow(*traces, Device("CUDA0"), read_file(out))
    assert way_out in fault.detail if way_out else fault is None


def test_without_an_overflow_the_first_product_that_departs_is_named():
    on_cpu = [Node("", weight, True, 3.0) for weight in "abc"]
    on_gpu = [Node("", "a", True, 3.02), Node("", "a", False, 9.0), Node("", "b", True, 2.2), Node("", "c", True, 1.0)]
    assert first_departure(on_gpu, on_cpu) == "b"
    assert first_departure(on_gpu[:2], on_cpu) is None


@pytest.mark.parametrize(
    ("keywords", "mention"),
    [
        ({"device": "gpu"}, "--device: nothing is run"),
        ({"timeout": 5}, "--timeout: nothing is run"),
        ({"trace": "ffn"}, "--trace: nothing is run"),
        ({"runtime": ".", "trace": "("}, "not a regular expression"),
        ({"runtime": ".", "device": 0}, "is no name"),
    ],
)
def test_flags_that_cannot_apply_are_refused(keywords, mention, out):
    with pytest.raises(gguf_tools.OptionError, match=mention):
        gguf_tools.verify(LLAMA, out, **keywords)
