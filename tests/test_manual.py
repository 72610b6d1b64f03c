"""The manual's examples run, and it names every flag, option and key."""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import typer

import gguf_tools
from gguf_tools.batch.manifest import read_manifest
from gguf_tools.cli import drop_in
from gguf_tools.cli.app import app
from tests.support.command import COMMAND
from tests.support.corpus import LLAMA, QWEN2, ROOT, writable_copy
from tests.support.files import gguf_data
from tests.support.hub import Hub
from tests.support.models import build_model

EXAMPLES = ROOT / "scripts/examples"


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def blocks(name, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    assert found
    return found


def missing_from(text, names):
    return [name for name in names if not re.search(f"`{re.escape(name)}[` (]", text)]


@pytest.mark.parametrize("name", ["library", "batch", "large-models"])
def test_the_python_examples(name, tmp_path, monkeypatch):
    build_model(tmp_path / "model", "llama")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(name, "python")), {})
    assert len(list(tmp_path.rglob("*.gguf"))) > 1


def test_the_manifest_and_the_override_file(tmp_path):
    writable_copy(LLAMA, tmp_path)
    (manifest := tmp_path / "jobs.toml").write_text(*blocks("batch", "toml"))
    report = gguf_tools.convert_many(read_manifest(manifest, None, {}).jobs, sync=False)
    assert [result.report.target for result in report.results if result.status == "converted"] == ["latest", "portable"]
    assert missing_from(page("batch"), [*report.to_dict(), *report.results[0].to_dict()]) == []

    overrides = json.loads(*blocks("command", "json"))
    assert gguf_tools.plan(LLAMA, metadata=overrides).warnings == gguf_tools.plan(LLAMA).warnings


def test_everything_public_is_in_the_manual():
    commands = typer.main.get_command(app).commands

    def flags(command):
        return [flag for parameter in commands[command].params for flag in parameter.opts if flag.startswith("--")]

    report = gguf_tools.plan(LLAMA).to_dict()
    peers = [flag for flag in drop_in._parser()._option_string_actions if flag != "-h"]
    assert missing_from(page("command"), [*commands.keys() - {"convert"}, *flags("convert"), *peers]) == []
    assert missing_from(page("command"), [*report, *report["tensors"][0]]) == []
    assert missing_from(page("batch"), set(flags("batch")) - set(flags("convert"))) == []
    assert missing_from(page("library"), gguf_tools.Options.__annotations__) == []


def test_the_shell_batch(tmp_path):
    (models := tmp_path / "my models").mkdir()
    writable_copy(LLAMA, models)
    (models / "empty").mkdir()
    (command := tmp_path / "gguf-convert").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    command.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.run([EXAMPLES / "batch.sh", models, tmp_path], env=environment).returncode == 1
    assert sorted(path.parent.name for path in tmp_path.glob("*/*.gguf")) == ["b9222", "portable"]


def test_the_hub_worker(tmp_path, out):
    class Storage(BaseHTTPRequestHandler):
        def do_PUT(self):
            assert self.path == "/models/tiny?signed=1"
            out.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with closing(Hub(tmp_path / "home")) as hub, HTTPServer(("127.0.0.1", 0), Storage) as storage:
        hub.add("acme/tiny", QWEN2)
        threading.Thread(target=storage.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{storage.server_port}/models/tiny?signed=1"
        printed = subprocess.check_output(
            [sys.executable, EXAMPLES / "hub_worker.py", "acme/tiny", url], env=hub.environment()
        )
    assert (json.loads(printed)["size"], hub.cached()) == (out.stat().st_size, [])
    assert gguf_data(out) == gguf_data(gguf_tools.convert(QWEN2, tmp_path / "local.gguf", sync=False).output)


def test_the_cluster_client(tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=1, processes=False, local_directory=tmp_path / "dask", **loopback) as cluster:
        client = [sys.executable, EXAMPLES / "cluster.py", cluster.scheduler_address, tmp_path / "gguf", LLAMA, QWEN2]
        assert json.loads(subprocess.check_output(client))["counts"]["converted"] == 2
    assert len(list(tmp_path.glob("gguf/*.gguf"))) == 2
