"""How often the hub is asked, and what happens when it refuses."""

import json
import resource
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest

import gguf_tools
from tests.support.command import COMMAND, assert_refused
from tests.support.corpus import LLAMA, QWEN2, writable_copy
from tests.support.files import gguf_data, write_tensors
from tests.support.hub import TOKEN, assert_converted
from tests.support.stand_ins import NARROW_LLAMA, shapes_of

SHARD = "model-00002-of-00004.safetensors"


def asked_of_shards(hub):
    return Counter(name for name in hub.resolved if name.endswith(".safetensors"))


@pytest.mark.parametrize("kind", ["elsewhere", "same host", "xet", "renamed", "unlisted sizes"])
def test_streaming_resolves_each_shard_once(hub, convert, out, kind):
    hub.gated.add("acme/tiny")
    hub.weights_at = "" if kind == "same host" else hub.storage_url
    hub.xet, hub.lists_sizes = kind == "xet", kind != "unlisted sizes"
    hub.renamed["acme/old"] = "acme/tiny"
    assert_converted(convert("acme/old" if kind == "renamed" else "acme/tiny", "--stream", HF_TOKEN=TOKEN), out)
    assert set(asked_of_shards(hub).values()) == {2 if kind == "renamed" else 1}
    assert hub.tokens_at_storage == 0


@pytest.mark.parametrize("flags", [(), ("--stream",)])
def test_a_mirror_that_never_redirects_gets_the_token(hub, convert, out, flags):
    hub.gated.add("acme/tiny")
    hub.weights_at, hub.lists_sizes = None, False
    assert_converted(convert("acme/tiny", *flags, HF_TOKEN=TOKEN), out)


@pytest.mark.parametrize("host", ["elsewhere", "same host"])
def test_an_expired_address_is_renewed_once_for_all_threads(hub, convert, out, host):
    hub.weights_at = "" if host == "same host" else hub.storage_url
    hub.fault = lambda number: setattr(hub, "signature", int(number > 20))
    assert_converted(convert("acme/tiny", "--stream"), out)
    assert max(asked_of_shards(hub).values()) == 2


def gptq_llama(parent, width):
    """With 28 matrices, each stored between its g_idx and the next."""
    folder = writable_copy(LLAMA, parent)
    for path in *folder.glob("*.safetensors*"), folder / "hf_quant_config.json":
        path.unlink()
    config = NARROW_LLAMA | {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 4}
    config |= {"vocab_size": 512, "num_attention_heads": width // 64}
    tensors, random = {}, np.random.default_rng(0)
    for name, shape in shapes_of(config).items():
        if name.endswith("_proj.weight"):
            parts = {
                "g_idx": random.permutation(np.arange(width, dtype=np.int32) // 128),
                "qweight": random.integers(0, 1 << 31, (width // 8, width), np.int32),
                "qzeros": np.full((width // 128, width // 8), 0x77777777, np.int32),
                "scales": random.uniform(0.01, 0.02, (width // 128, width)).astype(np.float16),
            }
            tensors |= {name.removesuffix("weight") + role: values for role, values in parts.items()}
        else:
            tensors[name] = np.ones(shape, np.float16)
    write_tensors(folder / "model.safetensors", tensors)
    quantization = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": True}
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    return folder


def test_group_tables_that_lie_close_share_a_request(hub, convert, tmp_path):
    hub.add("acme/gptq", gptq_llama(tmp_path, 256))
    assert convert("acme/gptq", "--dry-run").returncode == 0
    assert hub.weight_requests <= 2 + 2  # the header takes two


def test_group_tables_that_lie_apart_are_read_side_by_side_and_not_from_the_hub(hub, convert, tmp_path, out):
    together = threading.Barrier(8, timeout=60)

    def fault(number):
        if 2 < number <= 2 + together.parties:
            together.wait()

    folder = gptq_llama(tmp_path, 768)
    hub.add("acme/gptq", folder)
    hub.fault = fault
    assert convert("acme/gptq", "--dry-run").returncode == 0
    assert not together.broken
    assert asked_of_shards(hub) == {"model.safetensors": 1}
    assert hub.sent(".safetensors") < (folder / "model.safetensors").stat().st_size / 50
    assert_converted(convert("acme/gptq"), out, folder)


@pytest.mark.parametrize(("fault", "xet"), [(503, False), (403, False), ("cut", False), (404, True)])
def test_a_download_outlasts_a_failure(hub, convert, out, fault, xet):
    hub.xet = xet
    hub.fault_in_downloads(lambda number: fault if number < 3 else None)
    assert_converted(convert("acme/tiny"), out)


@pytest.mark.parametrize(("fault", "cause"), [(503, "HTTP 503"), (404, "HTTP 404")])
def test_a_download_that_keeps_failing_is_one_error(hub, convert, out, fault, cause):
    hub.fault_in_downloads(lambda _: fault)
    assert_refused(convert("acme/tiny"), ".safetensors: was refused", cause)
    assert not list(out.parent.glob("*gguf*"))


@pytest.mark.parametrize("xet", [False, True])
def test_a_full_cache_is_not_downloaded_to_again(hub, convert, out, xet):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))  # only SHARD is larger

    hub.xet = xet
    command = [*COMMAND, "acme/tiny", out]
    done = subprocess.run(command, env=hub.environment(), capture_output=True, text=True, preexec_fn=limit)
    assert_refused(done, f"{SHARD}: cannot be stored in the hub's cache (File too large)")
    assert sum(name == SHARD and size > 400_000 for name, size in hub.requests) == 1


@pytest.mark.parametrize(
    ("kind", "number", "flags"), [("api", 1, ()), ("resolvers", 1, ("--stream",)), ("resolvers", 3, ())]
)
def test_a_rate_limit_is_waited_out_as_its_header_says(hub, convert, out, kind, number, flags):
    asked = Counter()

    def limit(each):
        asked[each] += 1
        return 2 if (each, asked[each]) == (kind, number) else 0

    hub.limit = limit
    done = convert("acme/tiny", *flags)
    assert_converted(done, out)
    assert "Waiting" in done.stderr
    assert 1 <= hub.refused <= 2  # huggingface_hub asks a second time before it waits


CANCELLED_BY_A_LINE = """
import sys, threading, gguf_tools
cancel = threading.Event()
threading.Thread(target=lambda: (sys.stdin.readline(), cancel.set())).start()
try:
    gguf_tools.convert("acme/tiny", sys.argv[1], cancel=cancel)
except gguf_tools.CancelledError:
    for thread in threading.enumerate():
        if thread.name == "gguf-tools":
            thread.join()
    print("no thread is left", flush=True)
    sys.stdin.read()
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def test_cancelling_ends_a_xet_download(hub, out):
    hub.xet, begun = True, threading.Event()
    hub.fault_in_downloads(lambda _: begun.set() or "slow")
    with subprocess.Popen([sys.executable, "-c", CANCELLED_BY_A_LINE, out], env=hub.environment(), **PIPES) as process:
        assert begun.wait(120)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "no thread is left\n"
        assert hub.hung_up.wait(60)  # while the process lives
        assert process.communicate()[1] == ""
    assert not any(name.endswith(".safetensors") for name in hub.cached())
    assert not list(hub.home.rglob("*.incomplete"))


def test_cancelling_ends_the_pause_before_a_download_is_tried_again(hub, out):
    hub.retry_after = 100
    hub.fault_in_downloads(lambda _: 503)
    with subprocess.Popen([sys.executable, "-c", CANCELLED_BY_A_LINE, out], env=hub.environment(), **PIPES) as process:
        assert "a pause of 100 s" in process.stderr.readline()
        assert process.communicate("\n", timeout=90)[0] == "no thread is left\n"


def test_a_conversion_outlasts_the_cancelling_of_another(hub, out):
    script = """
import sys, threading, gguf_tools
other = threading.Thread(target=gguf_tools.convert, args=("acme/other", sys.argv[2]))
other.start()
sys.stdin.readline()
"""
    hub.add("acme/other", QWEN2)
    hub.xet, begun, slow = True, threading.Semaphore(0), threading.Event()
    slow.set()
    hub.fault_in_downloads(lambda _: (begun.release() or "slow") if slow.is_set() else None)
    command = [sys.executable, "-c", script + CANCELLED_BY_A_LINE, out.with_name("cancelled.gguf"), out]
    with subprocess.Popen(command, env=hub.environment(), **PIPES) as process:
        assert all(begun.acquire(timeout=120) for _ in QWEN2.glob("*.safetensors"))
        print(file=process.stdin, flush=True)  # starts the one to cancel
        assert begun.acquire(timeout=120)
        slow.clear()
        print(file=process.stdin, flush=True)
        assert process.communicate() == ("no thread is left\n", "")
    assert not out.with_name("cancelled.gguf").exists()
    assert gguf_data(out) == gguf_data(gguf_tools.convert(QWEN2, out.with_name("local.gguf"), sync=False).output)


def test_planning_and_downloading_need_no_threads(hub):
    script = """
import threading
import io
import gguf_tools

def refuse(_):
    raise RuntimeError("can't start new thread")

threading.Thread.start = refuse
gguf_tools.convert("acme/tiny", io.BytesIO())
"""
    subprocess.run([sys.executable, "-c", script], env=hub.environment(), check=True)
    assert {path.name for path in LLAMA.glob("*.safetensors")} <= set(hub.cached())
