#!/usr/bin/python3 -u
"""Stands in for `vllm serve`, which needs a GPU. It reads its files, and waits for its workers.

Flags of its own make it misbehave: see where `words` is searched.
"""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from glob import glob
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from itertools import pairwise
from pathlib import Path

model, words = sys.argv[2], sys.argv[3:]


def flag(name, default=None):
    """As in vLLM, the last one wins."""
    return dict(pairwise(words)).get(name, default)


def respond(path, asked):
    """Return a status and a body."""
    if "--errors" in words:
        print("request", os.urandom(4).hex(), "failed")
        return int(flag("--errors")), {"error": "it broke"}
    if asked is None:
        return 200, {"data": [{"id": flag("--served-model-name", model), "max_model_len": 256}]}
    if "--embeds" in words:
        vector = [0.5, None if "--nan" in words else 0.5]
        return (200, {"data": [{"embedding": vector}]}) if path == "/v1/embeddings" else (404, {})
    count = asked["max_tokens"]
    if "--nan" in words and "logprobs" in asked:
        return 400, {"error": "Out of range float values are not JSON compliant: nan"}
    if len(asked["prompt"]) + count > 256 or ("--no-logprobs" in words and "logprobs" in asked):
        return 400, {"error": "not with these flags"}
    if len(asked["prompt"]) > int(flag("--breaks-after", 256)):
        return 500, {"error": "an illegal memory access"}
    time.sleep(count * float(os.environ.get("SECONDS_A_TOKEN", 0)))
    print("generated a token")
    text = flag("--says", "well ") * count
    is_batch = isinstance(asked["prompt"], list) and not isinstance(asked["prompt"][0], int)
    batch = len(asked["prompt"]) if is_batch else 1
    logprobs = {"tokens": ["token_id:1"] * count, "top_logprobs": [{"token_id:1": -1.0}] * count}
    choices = [{"index": index, "text": text, "logprobs": logprobs} for index in range(batch)]
    return 200, {"choices": choices, "usage": {"completion_tokens": count * batch}}


class Api(BaseHTTPRequestHandler):
    """An ASGI app inside the --middleware. Like vLLM's, its own key guards only /v1."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        app = self.app
        if name := flag("--middleware"):
            module, _, attribute = name.rpartition(".")
            app = getattr(import_module(module), attribute)(app)
        headers = [(name.lower().encode(), text.encode()) for name, text in self.headers.items()]
        scope = {"type": "http", "method": self.command, "path": self.path, "headers": headers}
        with suppress(StopIteration):
            app(scope, None, self.send).send(None)

    do_POST = do_GET

    async def app(self, scope, receive, send):
        key = flag("--api-key") or os.environ.get("VLLM_API_KEY")
        if key and self.path.startswith("/v1") and key not in self.headers.get("Authorization", ""):
            status, body = 401, {}
        else:
            status, body = respond(self.path, json.loads(self.body or "null"))
        await send({"status": status})
        await send({"body": json.dumps(body).encode()})

    async def send(self, message):
        if "status" in message:
            self.send_response(message["status"])
            self.end_headers()
        else:
            self.wfile.write(message["body"])


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
hub = Path(os.environ["HF_HOME"], "hub")
cached = glob(f"{hub}/models--{model.replace('/', '--')}/snapshots/*")
weights = Path(cached[0] if cached else model, "model.safetensors")
print("Loading model from scratch")
print("loaded", len(weights.read_bytes()), "bytes")
if template := flag("--chat-template"):
    print("template", Path(template).read_text().strip())
if "--snoop" in words:
    print("sees", *sorted(path.name for path in [*hub.glob("*"), *hub.parent.glob("token")]))
    print("has", *sorted(name for name in os.environ if name.startswith("HF_")))
    print("writes" if os.access(weights, os.W_OK) else "only reads")
if seconds := flag("--compiles"):
    Path("/proc/self/comm").write_text("nvcc")
    time.sleep(float(seconds))
    Path("/proc/self/comm").write_text("vllm")
    print("compiled")
while "--hang" in words:
    print(time.strftime("%H:%M:%S"), "still waiting")
    time.sleep(0.3)
master = (flag("--master-addr"), int(flag("--master-port", 0)))
if "--headless" in words:
    if "--crash" in words:
        sys.exit(
            "RuntimeError: CUDA error: no kernel image is available for execution on the device"
        )
    while True:
        with suppress(OSError), socket.create_connection(master):
            signal.pause()
        time.sleep(0.1)
if master[0]:
    print("joined by", socket.create_server(master).accept()[1][0])
server = HTTPServer((flag("--host", "127.0.0.1"), int(flag("--port", 8000))), Api)
print("listening on", *server.server_address)
server.serve_forever()
