"""A Hub on loopback. Tests can add models and commits to it, and have it garble or pad a file."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "acme/otter"
COMMIT = "c" * 40
WEIGHTS = os.urandom(3_000_000)
FILES = {
    "config.json": b"{}",
    "model.safetensors": WEIGHTS,
    "notes/README.md": b"An otter.",
    "original/model.pth": b"The same weights again.",
}


def _describe(name, data):
    git_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_id}
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return entry | ({"lfs": lfs} if name.endswith(".safetensors") else {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, status, hub = self.path.partition("?")[0], 200, self.server
        model = re.match(r"(?:/api/models)?/([^/]+/[^/]+)", path)[1]
        files = hub.models[model]
        if "/tree/" in path:
            body = json.dumps([_describe(*file) for file in files.items()]).encode()
        elif path.startswith("/api/"):
            names = [{"rfilename": name} for name in files]
            body = json.dumps({"id": model, "sha": hub.commit, "siblings": names}).encode()
        elif path.partition(f"{hub.commit}/")[2] not in files:
            body, status = b"", 404
        else:
            name = path.partition(f"{hub.commit}/")[2]
            start = int(self.headers.get("Range", "=0-").partition("=")[2].rstrip("-"))
            body, status = files[name][start:], 206 if start else 200
            body = body[::-1] if name == hub.garbled else body
            body += bytes(len(WEIGHTS) if name == hub.padded else 0)
            if self.command == "GET":
                hub.downloads.append((name, start))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def open_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.models, server.commit = {MODEL: dict(FILES)}, COMMIT
        server.downloads, server.garbled, server.padded = [], None, None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
