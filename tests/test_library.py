"""What a long-lived server needs of the library."""

import gc
import json
import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

import gguf_tools
from gguf_tools import CancelledError, ConversionError, Job, OptionError
from tests.support.corpus import LLAMA, MIXTRAL, QWEN2, QWEN3_FP8, ROOT
from tests.support.hub import Hub

SOURCES = [LLAMA, MIXTRAL, QWEN2, QWEN3_FP8]


@pytest.fixture
def calls(out):
    gguf_tools.convert(LLAMA, out, sync=False)
    other = out.with_name("other.gguf")
    return {
        "convert": lambda **more: gguf_tools.convert(LLAMA, other, **more),
        "plan": lambda **more: gguf_tools.plan(LLAMA, **more),
        "inspect": lambda **more: gguf_tools.inspect(out, **more),
        "verify": lambda **more: gguf_tools.verify(LLAMA, out, **more),
        "convert_many": lambda **more: gguf_tools.convert_many([Job(LLAMA, other), Job(out.parent)], **more),
    }


def state_of_the_process():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, dict(os.environ), os.getcwd(), list(logging.root.handlers), list(warnings.filters), gc.isenabled()


@pytest.mark.parametrize("name", ["convert", "plan", "inspect", "verify", "convert_many"])
def test_each_function_is_a_good_guest(name, calls, capfd, out):
    cancel, seen = threading.Event(), []
    with pytest.raises(CancelledError):
        calls[name](progress=lambda *_: cancel.set(), cancel=cancel)
    assert list(out.parent.iterdir()) == [out]

    before = state_of_the_process()
    result = calls[name](progress=lambda done, total: seen.append((done, total, threading.get_ident())))
    assert state_of_the_process() == before
    assert capfd.readouterr() == ("", "")
    assert seen == sorted(seen)
    assert seen[-1][0] == seen[-1][1] > 0
    assert {thread for *_, thread in seen} == {threading.get_ident()}

    text = result.to_json()
    assert json.loads(text)["format"] == 1
    assert pickle.loads(pickle.dumps(result)).to_json() == text


@pytest.mark.parametrize("kind", [ConversionError, *ConversionError.__subclasses__()])
def test_errors_pickle(kind):
    copy = pickle.loads(pickle.dumps(kind("a: is wrong.\x1b", "b: too.")))
    assert (type(copy), str(copy)) == (kind, "a: is wrong.\\x1b\nb: too.")


def test_threads_do_not_disturb_each_other(tmp_path):
    def convert(number):
        target = ("portable", "latest")[number // 4 % 2]
        report = gguf_tools.convert(SOURCES[number % 4], tmp_path / f"{number}.gguf", target=target, sync=False)
        return report.tensors, report.output.read_bytes()

    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(convert, range(24)))
    assert together == [convert(number) for number in range(8)] * 3


def test_200_conversions_leak_nothing(out):
    def convert(count):
        for number in range(count):
            cancel = threading.Event()
            ends = [{}, {}, {"progress": lambda *_, cancel=cancel: cancel.set()}, {"set": {"hidden_size": 8}}, {}]
            with suppress(ConversionError):
                gguf_tools.convert(SOURCES[number % 4], out, sync=False, cancel=cancel, **ends[number % 5])
        gc.collect()
        process = psutil.Process()
        return process.num_fds(), threading.active_count(), sys.getallocatedblocks(), process.memory_info().rss

    before, after = convert(20), convert(200)
    files, threads, objects, memory = (late - early for early, late in zip(before, after, strict=True))
    assert files <= 0
    assert threads <= 0
    assert objects < 1000  # one plan has tens of thousands
    assert memory < 40e6
    assert list(out.parent.iterdir()) == [out]


def test_planning_can_be_cancelled_while_the_hub_stalls(tmp_path):
    script = """
import sys, threading, gguf_tools
cancel = threading.Event()
threading.Thread(target=lambda: (sys.stdin.read(), cancel.set())).start()
gguf_tools.convert("acme/tiny", cancel=cancel)
"""
    hub, stalled = Hub(tmp_path), threading.Event()
    hub.add("acme/tiny", LLAMA)
    hub.fault = lambda _: stalled.set() or "stall"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with closing(hub), subprocess.Popen([sys.executable, "-c", script], env=hub.environment(), **pipes) as process:
        assert stalled.wait(120)
        assert b"CancelledError" in process.communicate()[1]
    assert hub.weight_requests == 1


@pytest.mark.parametrize(
    "options", [{"colour": 1}, {"outtype": 16}, {"drop": "x"}, {"drop": [1]}, {"dequantize": "no"}, {"threads": 0}]
)
def test_a_bad_option_is_named(options, out):
    with pytest.raises(OptionError, match=next(iter(options))):
        gguf_tools.convert(LLAMA, out, **options)


@pytest.mark.parametrize("code", ["import gguf_tools", "from gguf_tools.cli import main; main(['--help'])"])
def test_importing_and_help_load_nothing_heavy(code):
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True, cwd=ROOT)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "gguf_tools" in loaded
    assert not loaded & {"numpy", "numba", "gguf", "torch", "huggingface_hub", "rich"}


def test_a_plain_conversion_loads_nothing_that_it_does_not_need(out):
    command = [sys.executable, "-X", "importtime", "-m", "gguf_tools", LLAMA, out]
    for _ in range(2):  # the first may compile
        out.unlink(missing_ok=True)
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    loaded = set(re.findall(r"\| +([\w.]+)", done.stderr))
    assert "gguf_tools.kernels.calling" in loaded
    assert not loaded & {"numba", "torch", "huggingface_hub", "gguf_tools.adapters", "gguf_tools.pipeline.sizing"}
