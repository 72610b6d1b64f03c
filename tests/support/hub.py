"""A model hub on loopback, with the real one's checksums, redirects, rate limit and Xet storage."""

import hashlib
import itertools
import json
import math
import os
import re
import struct
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qs, quote, unquote, urlsplit

import gguf_tools
from tests.support.corpus import LLAMA
from tests.support.files import gguf_data

TOKEN = "hf_made_up_for_tests"
WEIGHTS = (".safetensors", ".bin", ".gguf")
SIGNATURE = "made-up-signature"
XET_CHUNK = 1 << 16


def assert_converted(done, out, source=LLAMA):
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert gguf_data(out) == gguf_data(gguf_tools.convert(source, out.with_name("local.gguf"), sync=False).output)


class Hub:
    def __init__(self, home):
        self.home = home
        self.repos = {}  # id → revision → commit
        self.folders = {}  # by commit
        self.gated = set()
        self.private = {}  # id → the one token that may see it
        self.tokens = set()  # (id, the Authorization header) of each request
        self.renamed = {}  # old id → new
        self.lists_sizes = True  # and checksums; mirrors list neither
        self.serves_ranges = self.etags_are_checksums = True
        self.xet = False
        self.fault = lambda number: None  # for the n-th request of weights: "drop", "cut", "stall", "slow" or a status
        self.alter = lambda name, start, data: data  # what is sent of a file; `start` is None if all was asked for
        self.limit = lambda kind: 0  # for how many seconds from now on to refuse "api" or "resolvers" requests
        self.bytes_per_second = None  # for each client, which its User-Agent tells: see HF_HUB_USER_AGENT_ORIGIN
        self._line_is_free, self._lines_lock = {}, threading.Lock()  # from when on, by client
        self.retry_after = 0  # seconds, as stated beside a fault's status
        self.dropped_listings = 0  # how many are still to be dropped
        self.signature = 0  # addresses with another have expired
        self.requests = []  # (file, bytes sent)
        self.resolved = []  # a file for each request that counts against the rate limit
        self.weight_requests = self.refused = self.tokens_at_storage = 0
        self.limited_until = 0
        self.closing, self.hung_up = threading.Event(), threading.Event()
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        self.weights_at = self.storage_url  # or "" for the hub's own host, or None for no redirect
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

    @contextmanager
    def in_this_process(self, **settings):
        """What `environment` does for another process: huggingface_hub has long read its own. Not for Xet."""
        import huggingface_hub.constants

        constants = {
            "ENDPOINT": self.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_URL_HOSTS": huggingface_hub.constants.HF_URL_HOSTS | {"127.0.0.1"},
            "HF_HUB_CACHE": str(self.home / "hub"),
            "HF_TOKEN_PATH": str(self.home / "token"),
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": "HF_HUB_OFFLINE" in settings,
        }
        with (
            patch.dict(os.environ, self.environment(**settings), clear=True),
            patch.multiple(huggingface_hub.constants, **constants),
        ):
            huggingface_hub.close_session()  # which knows the proxies
            try:
                yield
            finally:
                huggingface_hub.close_session()

    def fault_in_downloads(self, fault):
        """Like `fault`, but planning's range requests are spared, and not counted."""
        numbers, asked = itertools.count(1), threading.local()

        def note(name, start, data):
            asked.all = start is None
            return data

        self.alter, self.fault = note, lambda _: fault(next(numbers)) if asked.all else None

    def wait_for_line(self, client, size):
        """Until so many bytes would have reached the client. Its connections share one line."""
        with self._lines_lock:
            start = max(time.monotonic(), self._line_is_free.get(client, 0))
            end = self._line_is_free[client] = start + size / self.bytes_per_second
        self.closing.wait(end - time.monotonic())

    def sent(self, suffix):
        return sum(size for name, size in self.requests if name.endswith(suffix))

    def cached(self):
        return sorted(path.name for path in self.home.glob("hub/*/snapshots/*/*"))

    def close(self):
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.hub = self.server.hub
        routes = {
            r"/api/models/([^/]+/[^/]+)/revision/(.+)": self.list_files,
            r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)": self.resolve,
            r"/api/resolve-cache/models/([^/]+/[^/]+)/(\w+)/(.+)": self.send_cached,
            r"/signed/(\d+)/(\w+)/(.+)": self.send_signed,
            r"/api/xet-read-token": self.give_xet_token,
            r"/v1/reconstructions/(\w+)": self.list_xet_chunks,
            r"/xorbs/(\w+)": self.send_xet_chunks,
        }
        for pattern, route in routes.items():
            if found := re.fullmatch(pattern, urlsplit(self.path).path):
                return route(*map(unquote, found.groups()))
        return self.answer(404)

    do_HEAD = do_GET

    def find_commit(self, kind, repo, revision):
        """Or else answers why there is none."""
        hub, now = self.hub, time.monotonic()
        if now >= hub.limited_until:
            hub.limited_until = now + hub.limit(kind)
        if now < hub.limited_until:
            hub.refused += 1
            return self.answer(429, {"RateLimit": f'"{kind}";r=0;t={math.ceil(hub.limited_until - now)}'})
        if repo in hub.renamed:
            return self.answer(307, {"Location": self.path.replace(repo, hub.renamed[repo])})
        hub.tokens.add((repo, given := self.headers.get("Authorization")))
        if repo not in hub.repos or (repo in hub.private and given != f"Bearer {hub.private[repo]}"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if kind != "api" and self.is_locked(repo):
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        return hub.repos[repo].get(revision) or self.answer(404, {"X-Error-Code": "RevisionNotFound"})

    def is_locked(self, repo):
        return repo in self.hub.gated and self.headers.get("Authorization") != f"Bearer {TOKEN}"

    def list_files(self, repo, revision):
        hub = self.hub
        if hub.dropped_listings:
            hub.dropped_listings -= 1
            self.close_connection = True
        elif commit := self.find_commit("api", repo, revision):
            folder = hub.folders[commit]
            files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
            siblings = [{"rfilename": name} | (_listed(files[name]) if hub.lists_sizes else {}) for name in files]
            listing = {"id": repo, "sha": commit, "gated": repo in hub.gated and "auto", "siblings": siblings}
            self.answer(200, body=json.dumps(listing).encode())

    def resolve(self, repo, revision, name):
        hub = self.hub
        hub.resolved.append(name)
        if not (commit := self.find_commit("resolvers", repo, revision)):
            return None
        file = hub.folders[commit] / name
        if hub.weights_at is None:
            return self.send_file(file, {"X-Repo-Commit": commit, "ETag": self.etag(file)})
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": self.etag(file)}
        if file.suffix not in WEIGHTS:
            return self.answer(307, headers | {"Location": f"/api/resolve-cache/models/{repo}/{commit}/{name}"})
        headers["X-Linked-Size"] = file.stat().st_size
        if hub.xet:
            headers |= {"X-Xet-Hash": _xet_hash(file), "X-Xet-Refresh-Route": f"{hub.url}/api/xet-read-token"}
            if "xet-fileinfo" in self.headers.get("Accept", ""):
                return self.answer(200, headers)
        # An address that was asked for with a range is signed for that range alone.
        bound = quote(self.headers.get("Range", ""))
        signed = f"{hub.weights_at}/signed/{hub.signature}/{commit}/{name}?range={bound}&Signature={SIGNATURE}"
        return self.answer(302, headers | {"Location": signed})

    def etag(self, file):
        listed = _listed(file)
        checksum = listed["lfs"]["sha256"] if "lfs" in listed else listed["blobId"]
        return f'"{checksum if self.hub.etags_are_checksums else checksum[:32]}"'

    def send_cached(self, repo, commit, name):
        if self.is_locked(repo):
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        file = self.hub.folders[commit] / name
        return self.send_file(file, {"X-Repo-Commit": commit, "ETag": self.etag(file)})

    def send_signed(self, signature, commit, name):
        hub = self.hub
        hub.tokens_at_storage += hub.weights_at == hub.storage_url and "Authorization" in self.headers
        bound = parse_qs(urlsplit(self.path).query).get("range")
        if int(signature) != hub.signature or bound not in (None, [self.headers.get("Range")]):
            return self.answer(403)
        return self.send_file(hub.folders[commit] / name, {})

    def send_file(self, file, headers):
        size = file.stat().st_size
        asked = self.hub.serves_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), int(asked[2] or size - 1) + 1) if asked else (0, size)
        if asked:
            headers = headers | {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
        if self.command == "HEAD":
            return self.answer(200, headers | {"Content-Length": size})
        with file.open("rb") as stream:
            stream.seek(start)
            body = self.hub.alter(file.name, start if asked else None, stream.read(stop - start))
        return self.send_content(file, 206 if asked else 200, headers, body)

    def give_xet_token(self):
        """huggingface_hub reads it from the headers, and hf_xet from the body."""
        token = {"casUrl": self.hub.storage_url, "accessToken": "xet", "exp": int(time.time()) + 3600}
        names = "X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration"
        self.answer(200, dict(zip(names, token.values(), strict=True)), json.dumps(token).encode())

    def xet_file(self, xet_hash):
        files = (file for folder in self.hub.folders.values() for file in folder.iterdir())
        return next(file for file in files if file.suffix in WEIGHTS and _xet_hash(file) == xet_hash)

    def list_xet_chunks(self, xet_hash):
        """A file is one run of chunks."""
        size = self.xet_file(xet_hash).stat().st_size
        if int(re.search(r"\d+", self.headers.get("Range", "0"))[0]) >= size:
            return self.answer(416)
        chunks = {"start": 0, "end": math.ceil(size / XET_CHUNK)}
        stored = {"start": 0, "end": size + 8 * chunks["end"] - 1}
        place = {"range": chunks, "url": f"{self.hub.storage_url}/xorbs/{xet_hash}", "url_range": stored}
        terms = [{"hash": xet_hash, "unpacked_length": size, "range": chunks}]
        recipe = {"offset_into_first_range": 0, "terms": terms, "fetch_info": {xet_hash: [place]}}
        return self.answer(200, body=json.dumps(recipe).encode())

    def send_xet_chunks(self, xet_hash):
        """Each has a header of its size as stored and as unpacked, which are equal without compression."""
        file = self.xet_file(xet_hash)
        data = self.hub.alter(file.name, None, file.read_bytes())
        chunks = (data[start : start + XET_CHUNK] for start in range(0, len(data), XET_CHUNK))
        self.send_content(file, 206, {}, b"".join(struct.pack("<I", len(chunk) << 8) * 2 + chunk for chunk in chunks))

    def send_content(self, file, status, headers, body):
        hub, fault = self.hub, None
        if file.suffix in WEIGHTS:
            hub.weight_requests += 1
            fault = hub.fault(hub.weight_requests)
        hub.requests.append((file.name, 0 if fault else len(body)))
        if isinstance(fault, int):
            return self.answer(fault, {"Retry-After": hub.retry_after})
        self.close_connection = bool(fault)
        if fault == "stall":
            hub.closing.wait(30)
        elif fault == "slow":
            self.answer(status, headers, body, 0)
            self.trickle(body)
        elif fault != "drop":
            self.answer(status, headers, body, len(body) // 2 if fault == "cut" else None)
        return None

    def trickle(self, body):
        """Over half a minute, unless the client hangs up."""
        step = math.ceil(len(body) / 600)
        try:
            for start in range(0, len(body), step):
                self.wfile.write(body[start : start + step])
                self.hub.closing.wait(0.05)
        except ConnectionError:
            self.hub.hung_up.set()

    def answer(self, status, headers=None, body=b"", cut=None):
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            if self.hub.bytes_per_second:
                self.hub.wait_for_line(self.headers.get("User-Agent"), len(body[:cut]))
            with suppress(ConnectionError):
                self.wfile.write(body[:cut])


@cache
def _listed(file):
    """Weights are in LFS, so git knows only a pointer to them."""
    content = file.read_bytes()
    listed = {"size": len(content)}
    if file.suffix in WEIGHTS:
        sha256 = hashlib.sha256(content).hexdigest()
        content = f"oid sha256:{sha256}".encode()
        listed["lfs"] = {"sha256": sha256, "size": listed["size"], "pointerSize": len(content)}
    return listed | {"blobId": hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()}


def _xet_hash(file):
    return _listed(file)["lfs"]["sha256"][::-1]
