"""Ask a vLLM server from its own machine, where even one that listens on loopback answers.

It runs on other hosts through `ScriptCall`, so it needs nothing but the standard library.
"""

from __future__ import annotations

import http.client
import io
import json
import random
import re
import ssl
import time
import urllib.error
import urllib.request
import wave
from typing import Any, NamedTuple

NO_ANSWER = 0
COMPLETIONS = "/v1/completions"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
TOKEN_IDS = [1, 2, 3, 4]  # They suit any model, even one that was started without a tokenizer.
# A question for each kind of model. A server has only the routes that its model can serve.
QUESTIONS: dict[str, dict[str, Any]] = {
    # With a logprob in the answer, vLLM fails the request if a kernel gave NaN.
    COMPLETIONS: {"prompt": TOKEN_IDS, "max_tokens": 1, "ignore_eos": True, "logprobs": 0},
    "/v1/embeddings": {"input": TOKEN_IDS},
    "/classify": {"input": "An otter."},
    "/rerank": {"query": "An otter.", "documents": ["A river."]},
    "/pooling": {"input": TOKEN_IDS},
    TRANSCRIPTIONS: {},
}
LONGEST_WARM_UP_PROMPT = 4096
_NAN = re.compile(r"\bnan\b|not JSON compliant", re.IGNORECASE)
_NAN_IN_VECTOR = re.compile(r"\[(null|NaN)\b|,\s*(null|NaN)\]")
_BOUNDARY = "sparkwheels-boundary"


class ApiAnswer(NamedTuple):
    status: int
    text: str
    seconds: float


def request(url: str, key: str, seconds: float, route: str = "", body: Any = None) -> ApiAnswer:
    """Send a GET, or a POST of `body`: as JSON, or as a form if it is bytes."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if isinstance(body, bytes):
        headers["Content-Type"] = f"multipart/form-data; boundary={_BOUNDARY}"
    elif body is not None:
        headers["Content-Type"], body = "application/json", json.dumps(body).encode()
    # The request stays on this machine, so skip proxies. A certificate would not name loopback.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    prepared = urllib.request.Request(url + route, body, headers)
    start = time.monotonic()
    try:
        try:
            answer = opener.open(prepared, timeout=seconds)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            status, text = answer.status, answer.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        status, text = NO_ANSWER, str(error)
    return ApiAnswer(status, text, time.monotonic() - start)


def probe(url: str, key: str, seconds: float) -> dict[str, Any]:
    """Have the model do its job once. Return its name, and the route and answer that decide.

    The status is 200 only if the model gave a usable result.
    """
    route, name = "/v1/models", ""
    answer = request(url, key, seconds, route)
    if answer.status == 200:
        name = json.loads(answer.text)["data"][0]["id"]
        route, answer = _ask_each_route(url, key, seconds, name)
    return {"name": name, "route": route, "status": answer.status, "text": answer.text[:300]}


def warm_up(url: str, key: str, seconds: float) -> str | None:
    """Send each kind of request that has kernels of its own, so that no client waits for them.

    Returns what went wrong, if the server failed one.
    """
    listing = request(url, key, seconds, "/v1/models")
    if listing.status != 200:
        return listing.text[:300]
    model = json.loads(listing.text)["data"][0]
    longest = min(LONGEST_WARM_UP_PROMPT, (model.get("max_model_len") or 64) // 2)
    for body in _warm_up_bodies(longest):
        asked = {"model": model["id"], "max_tokens": 4, "ignore_eos": True, **body}
        status, text, _ = request(url, key, seconds, COMPLETIONS, asked)
        # Any other 4xx only means that this server's flags rule out such a request.
        if status == NO_ANSWER or status >= 500 or (status == 400 and _NAN.search(text)):
            return text[:300]
    return None


def _ask_each_route(url: str, key: str, seconds: float, name: str) -> tuple[str, ApiAnswer]:
    for route, question in QUESTIONS.items():
        body = {"model": name, **question}
        form = _silent_recording(name) if route == TRANSCRIPTIONS else None
        answer = request(url, key, seconds, route, form or body)
        if answer.status == 400 and "logprobs" in body and not _NAN.search(answer.text):
            del body["logprobs"]  # Some flags rule them out.
            answer = request(url, key, seconds, route, body)
        if answer.status == 200 and (fault := _fault_in(route, answer.text)):
            return route, ApiAnswer(400, fault, answer.seconds)
        if not _lacks_route(answer):
            return route, answer
    return COMPLETIONS, ApiAnswer(404, "the model serves none of the routes that we know", 0)


def _lacks_route(answer: ApiAnswer) -> bool:
    """Say whether the route is not for this model. An older vLLM says so with a 400."""
    if answer.status == 400:
        return "The model does not support" in answer.text
    return answer.status in (404, 405, 501)


def _fault_in(route: str, text: str) -> str | None:
    if route == COMPLETIONS:
        return None if json.loads(text)["usage"]["completion_tokens"] else "it gave no token"
    return "its answer holds NaN" if _NAN_IN_VECTOR.search(text) else None


def _silent_recording(model: str) -> bytes:
    """Return a form with the model's name and one second of silence."""
    audio = io.BytesIO()
    with wave.open(audio, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(32_000))
    part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    head = f'{part}"model"\r\n\r\n{model}\r\n{part}"file"; filename="silence.wav"\r\n\r\n'
    return head.encode() + audio.getvalue() + f"\r\n--{_BOUNDARY}--\r\n".encode()


def _warm_up_bodies(longest: int) -> list[dict[str, Any]]:
    def prompt(length: int) -> list[int]:
        return random.Random(length).choices(range(10, 100), k=min(length, longest))

    short, long = prompt(8), prompt(longest)
    penalties = {"repetition_penalty": 1.1, "presence_penalty": 0.1, "frequency_penalty": 0.1}
    return [
        {"prompt": short, "temperature": 0},
        {"prompt": long, "temperature": 0, "logprobs": 1},
        {"prompt": [*long, *short], "temperature": 0},  # Its start is in the prefix cache.
        # Attention and GEMMs choose their kernels by the size of the batch.
        {"prompt": [prompt(length) for length in (5, 40, 150, 600)], "temperature": 1},
        {"prompt": [prompt(length) for length in range(1, 49)], "temperature": 1},
        {"prompt": short, "temperature": 0.7, "top_p": 0.9, "top_k": -1},
        {"prompt": short, "temperature": 0.7, "top_p": 1, "top_k": 20},
        {"prompt": short, "temperature": 0.7, "top_p": 0.9, "top_k": 20, **penalties},
        {"prompt": short, "temperature": 0.7, "seed": 1},
    ]
