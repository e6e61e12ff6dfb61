"""Measure how fast a running server answers one client, and several at once.

vLLM has a benchmark of its own, but that changes with vLLM, and an upgrade must measure two
releases in the same way.
"""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, NamedTuple, Self

from sparkwheels.serving.running.servers import Server
from sparkwheels.util.errors import Failure

METHOD = 2  # Raise it when a change here makes earlier figures incomparable.
ROUNDS = 3  # The fastest counts: the first may compile kernels, and noise only ever slows.
CLIENTS = 8
PROMPT_TOKENS = 4096
ANSWER_TOKENS = 256
ANSWER_SECONDS = 1800
# Real questions, because speculative decoding gains nothing on random tokens.
QUESTION = "Explain, step by step, how {} works."
SUBJECTS = ("a suspension bridge", "a heat pump", "a compiler", "an election", "a vaccine")
ORDINARY_TOKEN_IDS = range(300, 1000)  # In any real vocabulary, and past its special tokens.


class NoText(Failure):
    """The model generates no text: it is an embedding model, for example."""


class RequestRefused(Failure):
    """The server's flags rule out this request."""


class Rates(NamedTuple):
    first_token: float  # Seconds, for a short prompt.
    prefill: float  # Tokens a second, like the next two.
    decode: float  # For one client, after its first token.
    concurrent: float  # For all the clients together.


@dataclass(frozen=True)
class CompletionsApi:
    # Given a route and a body, it returns the status, the text and the seconds that it took.
    send: Callable[[str, object], tuple[int, str, float]]

    @classmethod
    def of(cls, server: Server, key: str) -> Self:
        request = partial(server.call_api, "request", key, ANSWER_SECONDS)
        return cls(lambda route, body: request(route=route, body=body))

    @cached_property
    def model(self) -> dict[str, Any]:
        return dict(self._ask("/v1/models", None)[0]["data"][0])

    def complete(self, prompt: object, tokens: int, **options: object) -> tuple[Any, float]:
        """Generate greedily from a prompt or a list of them. Return the answer and its seconds."""
        body = {"model": self.model["id"], "prompt": prompt, "max_tokens": tokens, **options}
        return self._ask("/v1/completions", body | {"temperature": 0, "ignore_eos": True})

    def _ask(self, route: str, body: object) -> tuple[Any, float]:
        status, text, seconds = self.send(route, body)
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.NOT_IMPLEMENTED):
            raise NoText(f"the server has no {route}, so its model generates no text")
        if status != HTTPStatus.OK:
            kind = RequestRefused if status == HTTPStatus.BAD_REQUEST else Failure
            raise kind(f"{route} gave {status or 'no answer'}: {text:.300}")
        return json.loads(text), seconds


def measure(api: CompletionsApi, clients: int = CLIENTS) -> Rates:
    """Time the server. Each request is timed on the server's own machine."""
    room = api.model["max_model_len"] // 2
    prompt_tokens, tokens = min(PROMPT_TOKENS, room), min(ANSWER_TOKENS, room)
    questions = [QUESTION.format(SUBJECTS[n % len(SUBJECTS)]) for n in range(clients)]

    def fastest(request: Callable[[], float]) -> float:
        return min(request() for _ in range(ROUNDS))

    def read_a_new_prompt() -> float:
        # Unseeded, or the prefix cache would answer it on a server that was measured before.
        return api.complete(random.choices(ORDINARY_TOKEN_IDS, k=prompt_tokens), 1)[1]

    first_token = fastest(lambda: api.complete(questions[0], 1)[1])
    alone = fastest(lambda: _seconds_to_answer(api, questions[:1], tokens))
    together = fastest(lambda: _seconds_to_answer(api, questions, tokens))
    # With a very short answer, noise can exceed the time that its later tokens took.
    decode = (tokens - 1) / (alone - first_token) if alone > first_token else tokens / alone
    prefill = prompt_tokens / fastest(read_a_new_prompt)
    return Rates(first_token, prefill, decode, clients * tokens / together)


def _seconds_to_answer(api: CompletionsApi, questions: list[str], tokens: int) -> float:
    """vLLM schedules each prompt of a request as it would a separate client's."""
    answer, seconds = api.complete(questions, tokens)
    text = answer["choices"][0]["text"]
    # A kernel that gives NaN makes every token the same one, most often "!".
    if len(set(text.strip())) < 2:
        raise Failure(f"its answer is nonsense: {text[:40]!r}")
    if (count := answer["usage"]["completion_tokens"]) != tokens * len(questions):
        raise Failure(f"asked for {tokens * len(questions)} tokens, and got {count}")
    return seconds
