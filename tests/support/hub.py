"""A model hub on loopback. Like the real one, it redirects the weights to signed addresses on a second server."""

import hashlib
import json
import os
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_made_up_for_tests"


class Hub:
    def __init__(self, home):
        self.home = home
        self.repos = {}  # id → revision → commit
        self.folders = {}  # by commit
        self.gated = set()
        self.lists_sizes = self.serves_ranges = True
        self.fault = lambda number: None  # for the n-th request of weights: "drop", "cut", "stall" or a status
        self.dropped_listings = 0  # how many are still to be dropped
        self.signature = 0  # addresses with another have expired
        self.requests = []  # (file, bytes sent)
        self.weight_requests = 0
        self.tokens_at_storage = 0
        self.closing = threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        for server in self._servers:
            server.hub, server.handle_error = self, lambda *_: None
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, repo, folder, revision="main"):
        commit = hashlib.sha1(f"{repo}@{revision} {folder}".encode()).hexdigest()
        self.repos.setdefault(repo, {}).update({revision: commit, commit: commit})
        self.folders[commit] = folder
        return commit

    def environment(self, **more):
        """With none of the user's own hub settings, token or proxies."""
        kept = {key: value for key, value in os.environ.items() if not re.match(r"(?i)HF_|HUGGING|.*_proxy$", key)}
        return kept | {"HF_ENDPOINT": self.url, "HF_HOME": str(self.home), "HF_HUB_DISABLE_TELEMETRY": "1"} | more

    def sent(self, suffix):
        return sum(size for name, size in self.requests if name.endswith(suffix))

    def cached(self):
        return sorted(path.name for path in self.home.glob("hub/*/snapshots/*/*"))

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        if stored := re.fullmatch(r"/signed/(\d+)/(\w+)/(.+)", path):
            hub.tokens_at_storage += "Authorization" in self.headers
            if int(stored[1]) != hub.signature:
                return self.answer(403)
            return self.send_file(hub.folders[stored[2]] / stored[3], {})
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)/revision/(.+)", path)
        asked = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        if not asked or asked[1] not in hub.repos:
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if not (commit := hub.repos[asked[1]].get(asked[2])):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if listing and hub.dropped_listings:
            hub.dropped_listings -= 1
            self.close_connection = True
            return None
        if listing:
            files = hub.folders[commit].iterdir()
            siblings = [{"rfilename": f.name, "size": f.stat().st_size if hub.lists_sizes else None} for f in files]
            return self.answer(200, body=json.dumps({"id": asked[1], "sha": commit, "siblings": siblings}).encode())
        if asked[1] in hub.gated and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        return self.resolve(commit, hub.folders[commit] / asked[3])

    do_HEAD = do_GET

    def resolve(self, commit, file):
        hub = self.server.hub
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(file.read_bytes()).hexdigest()}"'}
        if file.suffix not in (".safetensors", ".bin"):
            return self.send_file(file, headers)
        signed = f"{hub.storage_url}/signed/{hub.signature}/{commit}/{file.name}"
        return self.answer(302, headers | {"Location": signed, "X-Linked-Size": file.stat().st_size})

    def send_file(self, file, headers):
        hub, status, body = self.server.hub, 200, file.read_bytes()
        if hub.serves_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            start, stop = int(asked[1]), int(asked[2] or len(body) - 1) + 1
            headers = headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(body)}"}
            status, body = 206, body[start:stop]
        fault = None
        if self.command == "GET":
            if file.suffix in (".safetensors", ".bin"):
                hub.weight_requests += 1
                fault = hub.fault(hub.weight_requests)
            hub.requests.append((file.name, 0 if fault else len(body)))
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": 0})
        self.close_connection = bool(fault)
        if fault == "stall":
            hub.closing.wait(30)
        elif fault != "drop":
            self.answer(status, headers, body, len(body) // 2 if fault == "cut" else None)
        return None

    def answer(self, status, headers=None, body=b"", cut=None):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[:cut])
