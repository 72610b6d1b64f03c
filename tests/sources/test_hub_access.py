"""A call's own token, cache, revision and subfolder; the codes of errors; and that no secret gets out."""

import copy
import errno
import logging
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import gguf_tools
from gguf_tools import ConversionError, OptionError, SourceError
from gguf_tools.sources.hub import retries
from gguf_tools.sources.hub.secrets import without_secrets
from tests.support.corpus import LLAMA, QWEN2, writable_copy
from tests.support.files import gguf_data, gguf_metadata
from tests.support.hub import SIGNATURE, TOKEN


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0,))


def failure(*arguments, **options):
    with pytest.raises(ConversionError) as caught:
        gguf_tools.convert(*arguments, sync=False, **options)
    return caught.value


def data_of(source, folder):
    return gguf_data(gguf_tools.convert(source, folder / "local.gguf", sync=False).output)


def test_two_threads_keep_their_tokens_and_caches_apart(served, tmp_path):
    models, together = {"ann": LLAMA, "bob": QWEN2}, threading.Barrier(2, timeout=60)
    for user, folder in models.items():
        served.add(f"{user}/model", folder)
        served.private[f"{user}/model"] = f"hf_{user}"
    served.limit = lambda kind: 0 * (kind == "api" and together.wait())

    def convert(user):
        access = {"token": f"hf_{user}", "cache_dir": tmp_path / user}
        return gguf_tools.convert(f"{user}/model", tmp_path / f"{user}.gguf", sync=False, **access)

    with ThreadPoolExecutor(2) as threads:
        reports = list(threads.map(convert, models))
    assert served.tokens == {(f"{user}/model", f"Bearer hf_{user}") for user in models}
    assert not served.home.exists()
    for (user, folder), report in zip(models.items(), reports, strict=True):
        assert [path.name for path in (tmp_path / user).glob("models--*")] == [f"models--{user}--model"]
        assert gguf_data(report.output) == data_of(folder, tmp_path)


def test_a_shared_cache_gives_nothing_to_a_token_that_the_hub_refuses(served, out):
    gguf_tools.convert("acme/tiny", out, sync=False)
    served.gated.add("acme/tiny")
    assert failure("acme/tiny", out, token="hf_other").code == "unauthorized"
    served.private["acme/tiny"] = TOKEN
    assert failure("acme/tiny", out, token="hf_other").code == "not_found"
    assert gguf_tools.plan("acme/tiny", token=f"\ufeff{TOKEN}\r\n").warnings == gguf_tools.plan(LLAMA).warnings


@pytest.mark.parametrize(("token", "sent"), [("", None), (False, None), (True, f"Bearer {TOKEN}")])
def test_the_machines_own_token_can_be_kept_back(served, monkeypatch, token, sent):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    gguf_tools.plan("acme/tiny", token=token)
    assert served.tokens == {("acme/tiny", sent)}


def test_the_revision_and_the_subfolder_are_the_sources_and_the_token_everyones(served, tmp_path, out):
    (top := tmp_path / "top/deep").mkdir(parents=True)
    writable_copy(QWEN2, top, "int4")
    commit = served.add("acme/tiny", top.parent, "v2")
    served.add("acme/words", QWEN2)
    served.gated.add("acme/words")
    options = {"tokenizer": "acme/words", "token": TOKEN, "cache_dir": tmp_path / "cache", "sync": False}
    gguf_tools.convert("acme/tiny", out, revision="v2", subfolder="deep/int4/", **options)
    keys, content = gguf_metadata(out), out.read_bytes()
    assert (keys["gguf_tools.source.revision"], keys["gguf_tools.source.subfolder"]) == (commit, "deep/int4")
    assert gguf_data(out) == data_of(QWEN2, tmp_path)
    assert not served.home.exists()

    page = f"{served.url}/acme/tiny/%s/v2/deep/int4"
    for source in page % "tree", page % "blob" + "/config.json", "hf://acme/tiny@v2/deep/int4":
        assert gguf_tools.convert(source, out, **options).output.read_bytes() == content
    with served.in_this_process(HF_HUB_OFFLINE="1"):
        assert gguf_tools.convert("acme/tiny@v2", out, subfolder="deep/int4", **options).output.read_bytes() == content
    cached = tmp_path / "cache/models--acme--tiny"
    assert gguf_tools.convert(cached, out, subfolder="deep/int4", **options).output.read_bytes() == content
    assert gguf_tools.verify(top.parent, out, subfolder="deep/int4").ok
    assert "folders are: deep/int4" in str(failure("acme/tiny@v2", out, subfolder="int8"))


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("acme/tiny@v2", {"revision": "v3"}, "--revision: is v3, but the source names v2"),
        ("hf://acme/tiny/a", {"subfolder": "b"}, "--subfolder: is b, but the source names a"),
        ("acme/tiny", {"subfolder": "a/../../b"}, "is not inside the source"),
        (LLAMA, {"subfolder": str(QWEN2)}, "is not inside the source"),
        (LLAMA, {"revision": "v2"}, "is for a model on the hub"),
    ],
)
def test_a_place_that_means_nothing_is_refused(served, source, options, cause):
    with pytest.raises(OptionError, match=cause):
        gguf_tools.plan(source, **options)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "code"),
    [(429, "rate_limited"), (503, "network"), (403, "network"), ("drop", "network"), (None, "unauthorized")],
)
def test_a_failure_has_its_code_and_no_secret(served, out, caplog, monkeypatch, fault, code, stream):
    monkeypatch.setattr("time.sleep", lambda _: None)  # huggingface_hub's own pauses
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "huggingface_hub")
    served.gated.add("acme/tiny")
    if stream:
        served.fault = lambda _: fault
    else:
        served.fault_in_downloads(lambda _: fault)
    error = failure("acme/tiny", out, token=TOKEN if fault else f"{TOKEN}_old", stream=stream)
    assert (error.code, error.retryable) == (code, fault is not None)
    assert (error.__cause__, error.__context__) == (None, None)
    assert "/signed/" in caplog.text or not fault
    for secret in TOKEN, SIGNATURE:
        assert secret not in caplog.text + "".join(traceback.format_exception(error))


@pytest.mark.parametrize("token", ["hf_secret\nrest", "hf_secret rest", "hf_secret…", "hf_secret\0", b"hf_secret"])
def test_a_malformed_token_is_neither_sent_nor_shown(served, out, token):
    error = failure("acme/tiny", out, token=token)
    assert "secret" not in "".join(traceback.format_exception(error)).rpartition("Error: ")[2]
    assert (served.tokens, error.retryable, error.__context__) == (set(), False, None)


def test_a_malformed_token_in_the_environment_is_not_shown(served, out, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret…")
    error = failure("acme/tiny", out)
    assert (error.code, "HF_TOKEN" in str(error), "secret" in str(error)) == ("unauthorized", True, False)


def test_no_report_stamp_or_file_has_the_token(served, tmp_path, out):
    served.gated.add("acme/tiny")
    jobs = [gguf_tools.Job(name, out.with_stem(name[5:]), {"token": TOKEN}) for name in ("acme/tiny", "acme/none")]
    with ThreadPoolExecutor(1) as executor:
        report = gguf_tools.convert_many(jobs, executor=executor, sync=False)
    assert [result.status for result in report.results] == ["converted", "failed"]
    assert TOKEN not in report.to_json() + repr(report) + str(pickle.dumps(report))
    assert any(tmp_path.glob(".*.stamp"))
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://ann:hf_1@huggingface.co/a/b@v2", "https://[hidden]@huggingface.co/a/b@v2"),
        ("for url (https://cdn/x?Expires=1&Signature=s): 403", "for url (https://cdn/x?[hidden]): 403"),
        ("(b'X-Xet-Access-Token', b'abc'), Bearer hf_1", "(b'X-Xet-Access-Token', b'[hidden]'), Bearer [hidden]"),
        ("hf://a/b@v1.0/c.gguf", "hf://a/b@v1.0/c.gguf"),
    ],
)
def test_secrets_are_hidden_and_nothing_else(text, shown):
    assert without_secrets(text) == shown


def test_what_is_not_there_or_not_whole_has_its_code(served, tmp_path, out):
    folder = writable_copy(LLAMA, tmp_path)
    shard = min(folder.glob("*.safetensors"))
    for source in "acme/none", "acme/tiny@v9", tmp_path / "none":
        assert failure(source, out).code == "not_found"
    assert failure(folder, out, progress=lambda *_: shard.touch()).code == "changed"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert failure(folder, out).code == "damaged"
    shard.unlink()
    assert failure(folder, out).code == "not_found"
    assert failure("acme/tiny", out, cache_dir=folder / "config.json").code == "unwritable"
    assert retries.hub_failure("file", OSError(errno.ENOSPC, "No space")).code == "disk_full"


def test_a_code_survives_copying():
    error = SourceError("one", "two", code="network")
    for other in copy.copy(error), pickle.loads(pickle.dumps(error)):
        assert (type(other), other.args, other.code, other.retryable) == (SourceError, error.args, "network", True)
    before_codes = b"cgguf_tools.errors\nSourceError\n(Vold\ntR."
    assert (pickle.loads(before_codes).code, pickle.loads(before_codes).retryable) == ("damaged", False)
