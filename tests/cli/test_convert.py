import json
import os
import pty
import re
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

import gguf_tools
from gguf_tools.cli import main
from gguf_tools.cli.text import progress_display
from tests.support.command import COMMAND, assert_refused, run
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, writable_copy
from tests.support.files import gguf_metadata, gguf_tensors
from tests.support.runtimes import PASSING_NMSE, error_against_fixture, need


@pytest.fixture
def command(capsys):
    """In this process, which is quicker."""

    def command(*arguments):
        with pytest.raises(SystemExit) as exited:
            main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, exited.value.code, *capsys.readouterr())

    return command


def test_out_is_a_file_a_folder_or_absent(command, tmp_path, monkeypatch):
    source = writable_copy(LLAMA, tmp_path, "Tiny-1.4M-Instruct")
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    for out in ["named.gguf"], ["folder"], []:
        assert command(source, *out).returncode == 0
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.gguf"))
    assert written == ["Tiny-1.4M-Instruct-NVFP4.gguf", "folder/Tiny-1.4M-Instruct-NVFP4.gguf", "named.gguf"]


def test_the_summary_and_a_logs_progress(out):
    done = run(QWEN2, out)
    assert done.returncode == 0
    names = list(gguf_tensors(out))
    types = Counter(tensor.tensor_type.name for tensor in gguf_tensors(out).values())
    folded = types["Q6_K"] + types["Q8_0"]
    sides = sum(name.endswith(".scale") for name in names)
    assert done.stdout.startswith(f"Wrote {out}: qwen2, {out.stat().st_size / 1e6:.1f} MB, target b9222\n")
    assert all(re.search(rf"{kind} +{count} tensors", done.stdout) for kind, count in types.items())
    assert f"{sides} written as side tensors, 0 trivial, {folded} folded" in done.stdout
    assert "b9222 ignores this slot's scale" in done.stdout
    assert re.search(r"Dropped \d+ tensors .*input_scale.*: input scales", done.stdout)
    assert re.search(r"^Writing: .* \(100%\)$", done.stderr, re.MULTILINE)
    assert not re.search("[\r\x1b]", done.stderr + done.stdout)


@pytest.mark.parametrize(
    ("source", "target", "named", "build"),
    [
        (LLAMA, "b9222", "b9222", "b9222"),
        (LLAMA, "portable", "b8819", "0.3.21"),
        (QWEN2, "b9222", "b8819", "0.3.21"),
        (QWEN3_FP8, "b9222", "b8819", "0.3.21"),
        (QWEN2, "latest", "f5e6915c2", "0.3.38"),
    ],
)
def test_the_oldest_build_is_named_and_runs_the_file(source, target, named, build, command, out):
    assert f"\nRuns on: llama.cpp {named} " in command(source, out, "--target", target).stdout
    assert error_against_fixture(need(build), out, source) <= PASSING_NMSE


def test_a_log_gets_a_line_only_now_and_then(capsys):
    with progress_display("Writing") as report:
        for done in range(1001):
            report(done, 1000)
    assert capsys.readouterr().err.splitlines() == ["Writing: 0 B of 1.0 kB (0%)", "Writing: 1.0 kB of 1.0 kB (100%)"]


def test_a_terminal_gets_a_bar_and_stdout_only_json(out):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    with subprocess.Popen(
        [*COMMAND, LLAMA, out, "--json"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        drawn = b""
        with open(screen, "rb", 0) as file, suppress(OSError):
            while data := file.read(4096):
                drawn += data
        assert json.loads(process.stdout.read())["written"]
    assert "━".encode() in drawn
    assert b"1.2/1.2 MB" in drawn


def test_a_dry_run_is_the_real_plan(command, out):
    text, plan = command(LLAMA, out, "--dry-run").stdout, json.loads(command(LLAMA, out, "--dry-run", "--json").stdout)
    assert list(out.parent.iterdir()) == []
    assert json.loads(command(LLAMA, out, "--json").stdout) == plan | {"written": True}
    assert (plan["outputs"], plan["size"]) == ([str(out)], out.stat().st_size)
    in_file = [(name, tensor.tensor_type.name, tensor.n_bytes) for name, tensor in gguf_tensors(out).items()]
    assert [(tensor["name"], tensor["type"], tensor["size"]) for tensor in plan["tensors"]] == in_file
    assert all(re.search(rf"^{name} .* {kind} ", text, re.MULTILINE) for name, kind, _ in in_file)
    assert f"Would write {out}" in text


def test_a_refusal_exits_with_1(command, tmp_path, out):
    assert_refused(command(tmp_path, out, "--json"), "config.json")
    assert_refused(command(LLAMA, tmp_path / "absent/out.gguf"), "folder does not exist")


@pytest.mark.parametrize(
    "flags",
    ["--colour", "--outtype f12", "--target x", "--threads 0", "--set x", "--drop (", "--split-max-size big", "more"],
)
def test_bad_usage_exits_with_2(flags, command, out):
    done = command(LLAMA, out, *flags.split())
    assert (done.returncode, done.stdout, out.exists()) == (2, "", False)
    assert flags.split()[0] in done.stderr


@pytest.mark.parametrize("flags", ["--target b9222", "--target portable --outtype q8_0"])
def test_the_bytes_do_not_depend_on_the_threads(flags, command, out, monkeypatch):
    monkeypatch.setattr("gguf_tools.output.chunks.CHUNK_BYTES", 8000)
    results = set()
    for threads in 1, 2, 13:
        results.add((command(MIXTRAL, out, "--json", "--threads", threads, *flags.split()).stdout, out.read_bytes()))
    assert len(results) == 1


def test_the_flags_for_labels_and_splits_arrive(command, tmp_path, out):
    (tmp_path / "chat").write_text("{{ x }}")
    (tmp_path / "metadata").write_text('{"general.author": "Ann"}')
    labels = "--model-name", "Owl", "--chat-template", tmp_path / "chat", "--metadata", tmp_path / "metadata"
    done = command(LLAMA, out, *labels, "--split-max-tensors", 30, "--no-tensor-first-split")
    first = tmp_path / "out-00001-of-00003.gguf"
    assert done.stdout.startswith(f"Wrote {first} and 2 more files")
    expected = {"general.name": "Owl", "general.author": "Ann", "tokenizer.chat_template": "{{ x }}"}
    assert expected.items() <= gguf_metadata(first).items()
    assert command(LLAMA, out, "--vocab-only").returncode == 0
    assert gguf_tensors(out) == {}


def test_the_version(command):
    assert command("--version").stdout == f"gguf-convert {gguf_tools.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ba", ["batch"]),
        ("model --split-max-s", ["--split-max-size"]),
        ("model --outtype q8", ["q8_0"]),
        ("--outt", ["--outtype"]),
        ("--target p", ["portable"]),
        ("batch --out-", ["--out-dir"]),
    ],
)
def test_completion(typed, offered, command, monkeypatch):
    monkeypatch.setenv("_GGUF_CONVERT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"gguf-convert {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert command().stdout.split() == offered
