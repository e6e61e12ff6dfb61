"""Measure how fast a running server reads a prompt, and how fast it writes an answer."""

import json
import random
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from sparkwheels.serving.running import servers
from sparkwheels.serving.running.servers import Server
from sparkwheels.util.errors import Failure

ROUNDS = 4  # The fastest counts: the first may compile kernels, and noise only ever slows.
PROMPT_TOKENS = 4096
ANSWER_TOKENS = 256
ANSWER_SECONDS = 1800
QUESTION = "Explain, step by step, how a suspension bridge carries its load."
ORDINARY_TOKEN_IDS = range(300, 1000)  # In any real vocabulary, and past its special tokens.


class _NoSuchRoute(Failure):
    """The server has no such API for its model."""


@dataclass(frozen=True)
class _Api:
    server: Server
    key: str

    def ask(self, route: str, body: object = None) -> tuple[Any, float]:
        """Return the server's answer, and the seconds that it took."""
        status, text, seconds = servers.time_head(
            self.server, route, ANSWER_SECONDS, body, self.key
        )
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED):
            raise _NoSuchRoute(f"the server has no {route}")
        if status != HTTPStatus.OK:
            raise Failure(f"{route} gave {status or 'no answer'}: {text:.300}")
        return json.loads(text), seconds

    def complete(self, model: str, prompt: str | list[int], tokens: int) -> tuple[Any, float]:
        body = {"model": model, "prompt": prompt, "max_tokens": tokens}
        return self.ask("/v1/completions", body | {"temperature": 0, "ignore_eos": True})


def measure(server: Server, api_key: str) -> tuple[float, float]:
    """Return one client's prefill and decode rates, in tokens a second.

    Both are 0 for a model that generates no text, such as an embedding model.
    """
    api = _Api(server, api_key)
    model = api.ask("/v1/models")[0]["data"][0]
    room = model["max_model_len"] // 2
    try:
        decode = [_decode_rate(api, model["id"], min(ANSWER_TOKENS, room)) for _ in range(ROUNDS)]
    except _NoSuchRoute:
        return 0, 0
    length = min(PROMPT_TOKENS, room)
    prefill = [_prefill_rate(api, model["id"], length, seed) for seed in range(ROUNDS)]
    return max(prefill), max(decode)


def _decode_rate(api: _Api, model: str, tokens: int) -> float:
    answer, seconds = api.complete(model, QUESTION, tokens)
    text = answer["choices"][0]["text"]
    # A kernel that gives NaN makes every token the same one, most often "!".
    if len(set(text.strip())) < 2:
        raise Failure(f"its answer is nonsense: {text[:40]!r}")
    return float(answer["usage"]["completion_tokens"] / seconds)


def _prefill_rate(api: _Api, model: str, length: int, seed: int) -> float:
    # Each round has a prompt of its own, or the prefix cache would answer it.
    prompt = random.Random(seed).choices(ORDINARY_TOKEN_IDS, k=length)
    return length / api.complete(model, prompt, 1)[1]
