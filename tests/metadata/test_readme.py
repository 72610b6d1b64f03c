"""--card."""

import hashlib
import re
import subprocess

import numpy as np
import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import gguf_tools
from gguf_tools import OutputError
from tests.support.corpus import QWEN3_FP8, writable_copy
from tests.support.files import gguf_tensors, gguf_values
from tests.support.reads import contents

COMMIT = hashlib.sha1(b"").hexdigest()


def rows(folder):
    lines = (folder / "README.md").read_text("utf-8").splitlines()
    return [[cell.strip() for cell in line.strip("|").split(" | ")] for line in lines if line.startswith("| [")]


def checked_files(folder):
    listing = subprocess.check_output(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, text=True)
    return sorted(line.removesuffix(": OK") for line in listing.splitlines())


def test_the_folder_is_ready_for_the_hub(tmp_path, out):
    (snapshots := tmp_path / "models--acme--Tiny/snapshots").mkdir(parents=True)
    source, folder = writable_copy(QWEN3_FP8, snapshots, COMMIT), tmp_path / "repository"
    (source / "README.md").write_text("---\nlicense: mit\ntags: [chat]\nlanguage: ['no']\n---\n")
    report = gguf_tools.convert(source, folder, outtype=["q4_k_m", "q8_0", "bf16", "f32"], card=True, sync=False)
    reports = report, *report.others

    assert checked_files(folder) == sorted(each.output.name for each in reports)
    assert sorted(contents(folder)) == sorted([*checked_files(folder), "README.md", "SHA256SUMS"])
    assert ModelCard.load(folder / "README.md").data.to_dict() == {
        **{"base_model": "acme/Tiny", "base_model_relation": "quantized", "license": "mit"},
        **{"tags": ["gguf", "chat"], "language": ["no"]},
    }
    exact = gguf_values(reports[-1].output)
    for each, (link, kind, _, error, builds) in zip(reports, rows(folder), strict=True):
        assert (link, kind) == (f"[{each.output.name}](./{each.output.name})", each.file_type)
        assert "and later" in builds
        values, types = gguf_values(each.output), gguf_tensors(each.output)
        changed = [
            name for name in exact if types[name].tensor_type.name != "F32" and (values[name] != exact[name]).any()
        ]
        sums = np.sum(
            [(np.sum((values[n] - exact[n]) ** 2), np.sum(exact[n] ** 2)) for n in changed] or [(0, 1)], axis=0
        )
        assert float(error) == pytest.approx(np.sqrt(sums[0] / sums[1]), rel=0.05)


def test_a_later_run_adds_its_files_and_keeps_the_publishers_words(tmp_path):
    first = gguf_tools.convert(QWEN3_FP8, tmp_path, outtype="q8_0,f16", card=True, sync=False)
    first.others[0].output.unlink()
    page = tmp_path / "README.md"
    page.write_bytes(b"\xef\xbb\xbf" + (page.read_bytes() + b"\nThanks to Ann.\n").replace(b"\n", b"\r\n"))
    second = gguf_tools.convert(QWEN3_FP8, tmp_path / "a (b).gguf", split_max_tensors=20, card=True, sync=False)
    assert checked_files(tmp_path) == sorted(path.name for path in (*first.outputs, *second.outputs))
    assert [(row[1], row[0].endswith("in 2 parts")) for row in rows(tmp_path)] == [("Q8_0", False), ("BF16", True)]
    assert page.read_text("utf-8").endswith("Thanks to Ann.\n")


@pytest.mark.parametrize("name", ["README.md", "SHA256SUMS"])
def test_another_file_of_that_name_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("my notes")
    with pytest.raises(OutputError, match=name):
        gguf_tools.convert(QWEN3_FP8, tmp_path, card=True)
    assert contents(tmp_path) == {name: b"my notes"}


def test_a_checkpoints_text_stays_text(tmp_path):
    text = "<img src=x> [a](b) *c* _d_ `e` | &amp; <!-- end of files -->"
    source = writable_copy(QWEN3_FP8, tmp_path)
    (source / "README.md").write_text(f'---\nname: "{text}"\ntags: ["a\\n---\\n# b"]\n---\n')
    report = gguf_tools.convert(source, tmp_path / "out/[a]|*b*.gguf", card=True, sync=False)
    card = ModelCard.load(tmp_path / "out/README.md")
    assert card.data.tags == ["gguf", "a\\n---\\n# b"]
    tokens = MarkdownIt("commonmark").enable("table").parse(card.text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "link_open", "link_close", "code_inline"}
    assert {text, report.output.name} <= {child.content for child in inline}
    assert len(re.findall("<td>", MarkdownIt("commonmark").enable("table").render(card.text))) == 5
