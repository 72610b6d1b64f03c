"""Whatever goes wrong, the real command loses nothing and leaves nothing."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import gguf_tools
from tests.support.command import COMMAND, assert_refused, run
from tests.support.corpus import LLAMA, QWEN2, ROOT, writable_copy
from tests.support.sparse import sparse_llama

EARLIER = b"GGUF from an earlier run"


@pytest.fixture
def out(tmp_path):
    """An existing output, alone in its folder."""
    path = tmp_path / "outputs/out.gguf"
    path.parent.mkdir()
    path.write_bytes(EARLIER)
    return path


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return gguf_tools.convert(LLAMA, tmp_path_factory.mktemp("clean")).output.read_bytes()


def command(fault, *arguments):
    return [sys.executable, "-m", "tests.support.faults", fault, *map(str, arguments)]


def run_with(fault, *arguments):
    return subprocess.run(command(fault, *arguments), capture_output=True, text=True, cwd=ROOT)


@contextmanager
def writing(fault, *arguments):
    """The command, once it has begun to write."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def foreground():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command(fault, *arguments), cwd=ROOT, preexec_fn=foreground, **pipes) as process:
        try:
            assert any(line.startswith("Writing") for line in process.stderr)
            yield process
        finally:
            process.kill()


def beside(out):
    return [path for path in out.parent.iterdir() if path != out]


def assert_untouched(out):
    assert (out.read_bytes(), beside(out)) == (EARLIER, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_without_waiting_for_a_stuck_read(number, out):
    with writing("stuck", LLAMA, out) as process:
        assert beside(out)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert "Traceback" not in process.stderr.read()
    assert_untouched(out)


def test_a_killed_run_leaves_no_gguf_and_the_next_run_clears_it(out, clean):
    with writing("slow", LLAMA, out) as process:
        time.sleep(0.1)
        process.kill()
        process.wait()
    (left,) = beside(out)
    assert not left.name.endswith(".gguf")
    assert not left.read_bytes().startswith(b"GGUF")
    assert out.read_bytes() == EARLIER

    assert run(LLAMA, out).returncode == 0
    assert (out.read_bytes(), beside(out)) == (clean, [])


def test_two_runs_to_one_output_leave_one_whole_file(out, clean):
    with writing("slow", LLAMA, out, "--threads", 1) as first:
        first.send_signal(signal.SIGSTOP)
        assert run(QWEN2, out).returncode == 0
        assert len(beside(out)) == 1  # the other run's file is not taken for abandoned
        first.send_signal(signal.SIGCONT)
        assert first.wait(120) == 0
    assert (out.read_bytes(), beside(out)) == (clean, [])


@pytest.mark.parametrize(
    ("fault", "mentions"),
    [
        ("read_error", (".safetensors: cannot be read", "Input/output error")),
        ("shrinking_shard", (".safetensors: ", "while it was being read")),
        ("changing_shard", (".safetensors: changed",)),
        ("rewritten_shard", (".safetensors: changed",)),
        ("full_disk", ("out.gguf: cannot be written", "No space left")),
        ("failing_sync", ("out.gguf: cannot be written", "Input/output error")),
    ],
)
def test_a_fault_midway_is_a_clear_error(fault, mentions, tmp_path, out):
    assert_refused(run_with(fault, writable_copy(LLAMA, tmp_path), out), *mentions)
    assert_untouched(out)


def test_no_sync_does_not_sync(out, clean):
    assert run_with("failing_sync", LLAMA, out, "--no-sync").returncode == 0
    assert out.read_bytes() == clean


@pytest.mark.parametrize(
    "fault", ["short_transfers", "no_fallocate", "no_locks", "macos", "windows", "one_more_thread", "no_more_threads"]
)
def test_lesser_systems_give_the_same_bytes(fault, out, clean):
    done = run_with(fault, LLAMA, out, "--threads", 3)
    assert done.returncode == 0, done.stderr
    assert (out.read_bytes(), beside(out)) == (clean, [])


def test_too_little_disk_is_refused_before_writing(tmp_path, out):
    huge = sparse_llama(tmp_path / "huge", hidden_size=1 << 18, intermediate_size=1 << 20)
    done = run(huge, out)
    assert_refused(done, "needs 3.", "TB", "free space")
    assert "Writing" not in done.stderr
    assert_untouched(out)


def test_a_limit_on_file_size_is_a_clear_error(out):
    assert_refused(
        run(LLAMA, out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))), "too large"
    )
    assert_untouched(out)


def test_only_a_gguf_is_replaced(tmp_path):
    folder = writable_copy(LLAMA, tmp_path)
    (tmp_path / "notes.gguf").write_text("my notes")
    (tmp_path / "link.gguf").symlink_to(folder / "model-00001-of-00004.safetensors")
    os.mkfifo(tmp_path / "pipe.gguf")
    before = {path: path.read_bytes() for path in (*folder.iterdir(), tmp_path / "notes.gguf")}
    for name, cause in {
        "link.gguf": "one of the inputs",
        "model/config.json": "no GGUF",
        "notes.gguf": "no GGUF",
        "pipe.gguf": "no GGUF",
        "absent/out.gguf": "folder does not exist",
    }.items():
        assert_refused(run(folder, tmp_path / name), cause)
    assert before == {path: path.read_bytes() for path in before}


def test_a_replaced_file_keeps_its_links_and_permissions(out, clean):
    link = out.parent.with_name("current.gguf")
    link.symlink_to(out)
    out.chmod(0o640)
    gguf_tools.convert(LLAMA, link)
    assert (link.is_symlink(), out.read_bytes(), out.stat().st_mode & 0o777) == (True, clean, 0o640)


def test_the_longest_legal_name_works(tmp_path, clean):
    assert gguf_tools.convert(LLAMA, tmp_path / f"{'𝕘' * 62}.gguf").output.read_bytes() == clean


@pytest.mark.parametrize("fault", ["one_more_thread", "no_more_threads"])
def test_the_other_commands_make_do_with_few_threads(fault, tmp_path, out):
    gguf_tools.convert(LLAMA, out)
    for arguments in (
        ("verify", LLAMA, out, "--threads", 4),
        ("batch", LLAMA, QWEN2, "--out-dir", tmp_path, "--jobs", 2),
    ):
        done = run_with(fault, *arguments)
        assert done.returncode == 0 or "threads" in done.stderr
        assert "Traceback" not in done.stderr


def redirected(redirection, *arguments):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    return subprocess.run([*shell, *COMMAND, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("flags", [(), ("--json",), ("--dry-run",), ("--help",)])
def test_a_full_stdout_is_a_clear_error(flags, out):
    assert_refused(redirected(">/dev/full", LLAMA, out, *flags), "stdout: cannot be written", "No space")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">&- 2>&- <&-"])
def test_the_work_goes_on_without_stderr(redirection, out, clean):
    done = redirected(redirection, LLAMA, out)
    assert (done.returncode, out.read_bytes()) == (0, clean)
    assert "Writing" not in done.stdout


def test_a_dash_is_stdout(tmp_path, clean):
    done = subprocess.run([*COMMAND, LLAMA, "-"], capture_output=True, cwd=tmp_path)
    assert (done.stdout, list(tmp_path.iterdir())) == (clean, [])
    assert b"Wrote stdout" in done.stderr
    with pytest.raises(gguf_tools.OptionError, match="names no file"):
        gguf_tools.plan(LLAMA, "-")


@pytest.mark.parametrize("name", ["a\0.gguf", "a\0/b.gguf"])
def test_a_nul_in_the_name_is_a_clear_error(name, tmp_path):
    with pytest.raises(gguf_tools.OutputError, match="NUL"):
        gguf_tools.convert(LLAMA, tmp_path / name)
    assert "NUL" in str(gguf_tools.convert_many([gguf_tools.Job(LLAMA, tmp_path / name)]).results[0].error)


def test_a_split_needs_few_open_files(out):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))

    assert run(LLAMA, out, "--split-max-tensors", 1, "--threads", 2, preexec_fn=limit).returncode == 0
    assert len(beside(out)) > 40


def test_a_killed_split_is_cleared_too(out):
    with writing("slow", LLAMA, out, "--split-max-tensors", 20):
        pass
    assert len(beside(out)) == 3
    assert run(LLAMA, out, "--split-max-tensors", 20).returncode == 0
    assert [path.suffix for path in beside(out)] == [".gguf"] * 3
