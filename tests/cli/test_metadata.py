"""`gguf-convert metadata`. The gguf package and real builds read what it writes."""

import errno
import json
import os
import shutil
import struct
import subprocess

import gguf
import numpy as np
import pytest

import gguf_tools
from gguf_tools.gguf_file import pack_header
from gguf_tools.output.partial import PartialFiles
from tests.support.command import COMMAND
from tests.support.corpus import LLAMA
from tests.support.files import gguf_data, gguf_metadata
from tests.support.in_process import run_here

EOS, TEMPLATE, TOKENS = "tokenizer.ggml.eos_token_id", "tokenizer.chat_template", "tokenizer.ggml.tokens"
IDS = list(range(3, 20))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return gguf_tools.convert(LLAMA, tmp_path_factory.mktemp("original") / "model.gguf", sync=False).output


@pytest.fixture
def file(original, tmp_path):
    return shutil.copy(original, tmp_path / "model.gguf")


@pytest.fixture
def foreign(tmp_path):
    """With another alignment, and keys of types that a conversion never writes."""
    writer = gguf.GGUFWriter(path := tmp_path / "foreign.gguf", "other")
    writer.add_custom_alignment(256)
    writer.add_uint8("a.byte", 1)
    writer.add_int64("a.long", -1)
    writer.add_float64("a.double", 0.1)
    writer.add_float32("a.nan", float("nan"))
    writer.add_string("a.version", "1")
    writer.add_key_value("a.shorts", [1], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT16)
    for name in "first", "second":
        writer.add_tensor(name, np.arange(5, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def metadata(*arguments):
    done = run_here("metadata", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def setting(*assignments):
    return [word for each in assignments for word in ("--set", each)]


def types_of(path):
    return {key: [kind.name for kind in field.types] for key, field in gguf.GGUFReader(path).fields.items()}


def test_keys_are_listed_with_long_lists_cut_short(original):
    keys = {key: value for key, value in gguf_metadata(original).items() if not key.startswith("GGUF.")}
    lines = {line.split()[0]: line for line in metadata(original).splitlines()}
    assert list(lines) == list(keys)
    assert lines[TOKENS].endswith(f"... ({len(keys[TOKENS])} items)")
    assert max(map(len, lines.values())) < 160
    listed = json.loads(metadata(original, "--json"))
    assert listed[TOKENS] == {"type": "str[]", "length": len(keys[TOKENS]), "first": keys[TOKENS][:8]}
    assert listed[EOS] == {"type": "u32", "value": keys[EOS]}
    assert json.loads(metadata(original, TOKENS)) == keys[TOKENS]


def test_a_new_stop_token_stops_a_real_build_and_changes_no_logit(original, file, runtime):
    assert 40 not in runtime.stops(file)
    file.chmod(0o640)
    assert f"which is {gguf_metadata(file)[TOKENS][40]!r}" in metadata(file, "--set", f"{EOS}=40", "--set", "a.b=c")
    assert 40 in runtime.stops(file)
    assert np.array_equal(runtime.logits(file, IDS), runtime.logits(original, IDS))
    assert (gguf_data(file), file.stat().st_mode & 0o777) == (gguf_data(original), 0o640)


def test_changes_that_are_taken_back_give_the_same_bytes(original, file):
    keys = gguf_metadata(file)
    metadata(file, *setting(f"{EOS}={keys[TOKENS][300]}", "a.note=" + "x" * 999))
    assert gguf_metadata(file)[EOS] == 300
    metadata(file, "--set", f"{EOS}={keys[EOS]}", "--remove", "a.note")
    assert file.read_bytes() == original.read_bytes()
    before = file.stat()
    assert "stays as it is" in metadata(file, "--set", f"{EOS}={keys[EOS]}")
    assert file.stat().st_ino == before.st_ino


def test_a_template_replaces_the_named_ones_and_is_piped_as_it_is(file, tmp_path):
    metadata(file, *setting(f"{TEMPLATE}.tool_use=old", f'{TEMPLATE}s=["tool_use"]'))
    text = "{{ 'é\x1b' }}\n\t" + "{# long #}" * 200
    (template := tmp_path / "chat.jinja").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "Note" not in metadata(file, "--chat-template", template)
    assert {key: value for key, value in gguf_metadata(file).items() if TEMPLATE in key} == {TEMPLATE: text}
    assert "\x1b" not in metadata(file)
    piped = subprocess.run([*COMMAND, "metadata", file, TEMPLATE], capture_output=True, check=True)
    assert piped.stdout == text.encode()
    template.write_text("{% if %}")
    assert "is not valid Jinja" in metadata(file, "--chat-template", template)


def test_each_key_keeps_its_type_and_the_file_its_alignment(foreign, out):
    values = {"a.byte": 255, "a.long": 7, "a.double": 2.0, "a.version": "2.0", "a.shorts": [1, -2] * 99}
    metadata(foreign, "--output", out, *setting(*(f"{key}={value}" for key, value in values.items())))
    assert (types_of(out), gguf_data(out)) == (types_of(foreign), gguf_data(foreign))
    assert values.items() <= gguf_metadata(out).items()
    assert json.loads(metadata(out, "--json"))["a.nan"] == {"type": "f32", "value": "nan"}


def test_tensors_of_an_unknown_type_are_copied(foreign, out):
    first = b"first" + struct.pack("<IQ", 1, 5)
    foreign.write_bytes(foreign.read_bytes().replace(first + bytes(4), first + struct.pack("<I", 222)))
    metadata(foreign, "--output", out, "--set", "a.note=" + "x" * 300)
    assert out.read_bytes()[-512:] == foreign.read_bytes()[-512:]
    metadata(out, "--remove", "a.note")
    assert out.read_bytes() == foreign.read_bytes()


def test_a_new_key_gets_its_type_from_its_name_or_its_value(file):
    expected = {
        "tokenizer.ggml.eom_token_id=5": "UINT32",
        "general.version=1.0": "STRING",
        "general.sampling.temp=1": "FLOAT32",
        "general.sampling.top_k=40": "INT32",
        "llama.rope.scaling.factor:f32=4": "FLOAT32",
        "llama.block_count:u64=2": "UINT64",
        'general.datasets=["a"]': "STRING",
        "a.flag=True": "BOOL",
        "a.count=3": "UINT32",
        "a.debt=-3": "INT32",
        "a.large=5000000000": "INT64",
        "a.text=a=b: NaN": "STRING",
        "a.numbers=[1, 2.5]": "FLOAT32",
        'a.words=["a"]': "STRING",
    }
    changes = json.loads(metadata(file, "--json", *setting(*expected)))["changes"]
    assert [types_of(file)[key][-1] for key in changes] == list(expected.values())
    assert changes["a.text"] == {"old": None, "new": {"type": "str", "value": "a=b: NaN"}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (setting("llama.context_length=-1"), "a whole number from 0 to 4294967295"),
        (setting("llama.context_length=1.5"), "a whole number"),
        (setting("llama.rope.freq_base=1e39"), "a finite number"),
        (setting("llama.rope.freq_base=NaN"), "a finite number"),
        (setting("tokenizer.ggml.add_sep_token=1"), "true or false"),
        (setting('a.mixed=[1, "a"]'), "each item is text"),
        (setting("llama.rope.scaling.factor=4"), "llama.rope.scaling.factor:f32=4"),
        (setting("a.b:int=4"), "int is no type"),
        (setting(f"{EOS}=100000"), "names no token"),
        (setting(f"{EOS}:f32=1"), "names no token"),
        (setting(f"{EOS}=<none>"), "the text of 0 tokens"),
        (setting(f'{TOKENS}=["a"]'), "an item for each of the file's tokens"),
        (setting("general.alignment:u32=64"), "cannot change"),
        (setting("split.count=2"), "cannot change"),
        (setting("a.b=1", "a.b=2"), "changed twice"),
        (setting("a b=1"), "is not KEY=VALUE"),
        (["--remove", "general.architecture"], "cannot change"),
        (["--remove", "llama.block_count"], "cannot load a file without"),
        (["--remove", "general.nmae"], "Did you mean general.name"),
        (["eos_token"], f"Did you mean {EOS}"),
        ([EOS, "--remove", EOS], "is a key to print"),
    ],
)
def test_what_would_break_the_file_is_refused(original, file, arguments, cause):
    done = run_here("metadata", file, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert file.read_bytes() == original.read_bytes()


def test_of_a_split_only_the_first_part_changes_and_a_copy_has_them_all(original, tmp_path, runtime):
    gguf_tools.convert(LLAMA, tmp_path / "old.gguf", split_max_tensors=20, sync=False)
    first, *others = sorted(tmp_path.glob("old-*"))
    before = [path.stat().st_ino for path in others]
    metadata(others[-1], "--set", f"{EOS}=40")
    assert [path.stat().st_ino for path in others] == before
    metadata(first, "--set", f"{EOS}=41", "--output", tmp_path / "new.gguf")
    new, *copies = sorted(tmp_path.glob("new-*"))
    assert [path.read_bytes() for path in copies] == [path.read_bytes() for path in others]
    assert (runtime.stops(first) - runtime.stops(new), runtime.stops(new) - runtime.stops(first)) == ({40}, {41})
    assert np.array_equal(runtime.logits(new, IDS), runtime.logits(original, IDS))


def test_parts_of_different_runs_are_refused(tmp_path):
    for number in 1, 2:
        keys = {"split.count": np.uint16(2), "split.fingerprint": f"run {number}"}
        (part := tmp_path / f"a-0000{number}-of-00002.gguf").write_bytes(pack_header(keys, []))
    with pytest.raises(gguf_tools.SourceError, match="different revisions or options") as caught:
        gguf_tools.inspect(part)
    assert caught.value.code == "parts_differ"


@pytest.mark.parametrize("cause", ["No space left", "changed while it was being read"])
def test_a_failure_leaves_the_file_as_it_was(original, file, monkeypatch, cause):
    def put(*_):
        if cause == "No space left":
            raise OSError(errno.ENOSPC, cause)
        os.utime(file, (0, 0))

    monkeypatch.setattr(PartialFiles, "put", put)
    assert cause in run_here("metadata", file, "--set", "a.b=c").stderr
    assert [path.read_bytes() for path in file.parent.iterdir()] == [original.read_bytes()]


def test_a_file_that_is_cut_short_or_in_the_way_is_refused(file, out):
    out.write_text("notes")
    assert "is no GGUF file, so it is not replaced" in run_here("metadata", file, "--output", out).stderr
    os.truncate(file, file.stat().st_size - 100)
    assert "is cut short" in run_here("metadata", file, "--set", "a.b=c").stderr
