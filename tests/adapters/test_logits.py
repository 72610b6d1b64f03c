"""Every kind of adapter, as a file and merged, on real builds against PEFT."""

import numpy as np
import pytest

import gguf_tools
from tests.peft_runs.table import CASES
from tests.support.files import gguf_data
from tests.support.made import adapter_and_base
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, logit_nmse, need, promised
from tests.support.spread import SEED

AS_FILES = [name for name, case in CASES.items() if not case.why_no_file]
WITH_SIDE_TENSORS = [name for name in AS_FILES if CASES[name].encoding == "nvfp4"]
ALONE = {"b9222-only": "b9222", "latest": "0.3.38"}


def error(runtime, adapter, base_file, adapter_file):
    reference = np.load(adapter / "reference.npz")
    return logit_nmse(runtime.logits(base_file, reference["tokens"], adapter=adapter_file), reference["logits"])


@pytest.mark.parametrize(
    ("name", "target"), [(name, each) for name in AS_FILES for each in (ALONE if name in WITH_SIDE_TENSORS else [None])]
)
def test_as_a_file(name, target, tmp_path, out):
    adapter, base = adapter_and_base(name, SEED)
    base_file = gguf_tools.convert(base, tmp_path / "base.gguf", target=target, sync=False).output
    gguf_tools.convert(adapter, out, base=base, target=target, sync=False)
    for runtime in [need(ALONE[target])] if target else promised("b9222"):
        assert error(runtime, adapter, base_file, out) <= PASSING_NMSE < error(runtime, adapter, base_file, None) / 5
    assert gguf_tools.verify(adapter, out, base=base).faults == ()

    found = gguf_tools.inspect(out, base=base_file)
    expected = {None: ["right", "right"], "b9222-only": ["right", "wrong"], "latest": ["wrong", "right"]}[target]
    assert ([each.status for each in found.builds[1:]], found.misfits) == (expected, ())
    if name != "transposed":  # GPT-2's keys have other words
        from_the_file = gguf_tools.convert(adapter, tmp_path / "again.gguf", base=base_file, target=target, sync=False)
        assert gguf_data(from_the_file.output) == gguf_data(out)


@pytest.mark.parametrize("name", WITH_SIDE_TENSORS)
def test_no_one_file_serves_builds_that_differ_on_side_tensors(name):
    adapter, base = adapter_and_base(name, SEED)
    with pytest.raises(gguf_tools.UnsupportedError, match=r"b9222-only, --target latest.*--merge"):
        gguf_tools.plan(adapter, base=base)


def test_without_side_tensors_one_file_serves_all(tmp_path, out):
    adapter, base = adapter_and_base("nvfp4", SEED)
    base_file = gguf_tools.convert(base, tmp_path / "base.gguf", target="portable", sync=False).output
    gguf_tools.convert(adapter, out, base=base_file, sync=False)
    assert max(error(runtime, adapter, base_file, out) for runtime in promised("portable")) <= PASSING_NMSE


@pytest.mark.parametrize("name", [name for name in CASES if name not in AS_FILES])
def test_what_a_file_cannot_hold_is_refused_with_the_cause(name):
    adapter, base = adapter_and_base(name, SEED)
    with pytest.raises(gguf_tools.UnsupportedError, match=f"{CASES[name].why_no_file}.*(--merge|merge_and_unload)"):
        gguf_tools.plan(adapter, base=base)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.why_no_merge])
def test_merged(name, out):
    adapter, base = adapter_and_base(name, SEED)
    gguf_tools.convert(adapter, out, base=base, merge=True, sync=False)
    assert max(error_against_fixture(runtime, out, adapter) for runtime in promised("b9222")) <= PASSING_NMSE
    assert gguf_tools.verify(adapter, out, base=base).faults == ()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.why_no_merge])
def test_what_a_merge_cannot_hold_is_refused_with_the_cause(name):
    adapter, base = adapter_and_base(name, SEED)
    with pytest.raises(gguf_tools.UnsupportedError, match=CASES[name].why_no_merge):
        gguf_tools.plan(adapter, base=base, merge=True)
