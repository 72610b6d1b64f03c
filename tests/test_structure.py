"""What docs/design.md promises of the source's shape."""

import re
import subprocess
import sys

import pytest

import gguf_tools
from gguf_tools import pipeline
from gguf_tools.architectures import all_families, find_family, traits_of
from gguf_tools.options import HubAccess, Options, Reading, Running, Writing
from gguf_tools.progress import Watch
from gguf_tools.storage import Settings
from tests.support.corpus import LLAMA, ROOT

SOURCES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in (ROOT / "gguf_tools").rglob("*.py")}


def files_with(word, but=()):
    return [name for name, text in SOURCES.items() if word in text and not any(part in name for part in but)]


def test_an_architecture_is_named_only_beside_its_family():
    # llama.cpp calls some splitting rules and two algorithms by the same names, and `probe` tries types on a Llama.
    exempt = "/families/", "/tokenizer", "/probing/"
    named = {family.architecture: files_with(f'"{family.architecture}"', exempt) for family in all_families()}
    assert {name: files for name, files in named.items() if files} == {}
    assert files_with("gemma4", ["/families/"]) == []


def test_no_numbered_build_is_named_in_code():
    assert [name for name, text in SOURCES.items() if re.search(r"\bb[0-9]{4,}\b", text)] == []


def test_the_families_of_an_architecture_agree_on_its_traits():
    assert [
        each.name for each in all_families() if each.has_layers and each.traits != traits_of(each.architecture)
    ] == []


def test_every_family_is_found_by_its_names():
    for family in all_families():
        for config in [{"architectures": [name]} for name in family.classes]:
            assert find_family(Settings(config, "config.json")).classes == family.classes
        for name in family.model_types:
            assert name in find_family(Settings({"model_type": name}, "config.json")).model_types


def test_a_conversion_loads_one_family():
    script = f"import sys, gguf_tools; gguf_tools.plan({str(LLAMA)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name.rpartition(".")[2] for name in modules if ".families." in name] == ["llama"]


def test_every_option_has_one_field():
    assert sorted(Options.__annotations__) == sorted(
        {*vars(Reading()), *vars(Writing()), *vars(HubAccess())} - {"hub", "narrows_f32", "with_towers"}
    )


def test_several_outputs_are_those_of_several_runs(tmp_path):
    choices = {"a.gguf": {}, "b.gguf": {"target": "portable"}, "c.gguf": {"outtype": "q8_0", "dequantize": True}}
    requests = [pipeline.Request(Writing(**options), tmp_path / name) for name, options in choices.items()]
    ticks = []
    reports = pipeline.convert(LLAMA, Reading(), requests, Running(sync=False), Watch(lambda *tick: ticks.append(tick)))
    for report, options in zip(reports, choices.values(), strict=True):
        alone = gguf_tools.convert(LLAMA, tmp_path / "alone.gguf", sync=False, **options).output
        assert report.output.read_bytes() == alone.read_bytes()
    assert ticks == sorted(ticks)
    assert ticks[-1] == (sum(report.size for report in reports),) * 2


def test_two_outputs_cannot_share_a_file(tmp_path):
    requests = [pipeline.Request(Writing(target=target), tmp_path / "out.gguf") for target in ("latest", "portable")]
    with pytest.raises(gguf_tools.OutputError, match="would be written 2 times"):
        pipeline.convert(LLAMA, Reading(), requests, Running(), Watch())
    assert list(tmp_path.iterdir()) == []
