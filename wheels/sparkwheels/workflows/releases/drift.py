"""Record a model's logprobs on fixed prompts, and measure how far two records have drifted."""

from statistics import fmean
from typing import Any, Literal

from sparkwheels.serving.running.speed import CompletionsApi, RequestRefused
from sparkwheels.util.frozen import Frozen

TOKENS = 24
TOP_TOKENS = 10
NOISE_FACTOR = 3  # How many times its own noise a model may drift, besides the user's limit.
_LEDGER = " ".join(f"Crate {n} holds {n * 37 % 91} apples." for n in range(1, 41))
# Changing the prompts or the counts above needs a new `Answers.format`.
PROMPTS = (
    "The three longest rivers in Europe are",
    "To make a good omelette, first",
    "def merge_sorted(left, right):\n",
    "SELECT customer, SUM(amount) FROM orders",
    "If a train covers 150 km in two hours, then its average speed is",
    "The derivative of x^3 - 4x is",
    "Dear Ms. Okafor,\n\nThank you for your letter about",
    "Photosynthesis is the process by which",
    "Le matin, avant de partir au travail, elle",
    "Die wichtigste Frage bei diesem Versuch ist",
    "春天到了。公园里的",
    '{"name": "otter", "habitat":',
    "It was late when the keeper of the lighthouse noticed that",
    "The difference between TCP and UDP is",
    # Long ones, whose answers depend on positions far back.
    f"{_LEDGER} So the number of apples in crate 7 is",
    f"{_LEDGER} Here is the list again. Crate 1 holds",
)


class GeneratedToken(Frozen):
    token: str  # The one that was generated.
    logprobs: dict[str, float]  # Of the likeliest tokens, that one among them.


class Answers(Frozen):
    format: Literal[1] = 1
    steps: list[list[GeneratedToken]]  # For each prompt.
    noise: float = 0  # The drift between two runs of the same server, batched differently.


def record(api: CompletionsApi) -> Answers | None:
    """Ask the fixed prompts. Return None if the server's flags rule out logprobs."""
    # Cut each prompt to fit the model's context, allowing two tokens for each character.
    prompts = [prompt[-(api.model["max_model_len"] // 2) :] for prompt in PROMPTS]
    try:
        together = Answers(steps=_ask(api, prompts))
        alone = Answers(steps=[steps for prompt in prompts for steps in _ask(api, [prompt])])
    except RequestRefused:
        return None
    return Answers(steps=together.steps, noise=between(together, alone))


def between(old: Answers, new: Answers) -> float:
    """Return the mean change in the logprobs of the tokens that `old` generated.

    Each prompt counts up to the first token that differs, as later ones have another context.
    """
    by_prompt = []
    for old_steps, new_steps in zip(old.steps, new.steps, strict=True):
        changes = []
        for before, now in zip(old_steps, new_steps, strict=True):
            # If the token has left the top list, use the list's lowest logprob as its bound.
            logprob = now.logprobs.get(before.token, min(now.logprobs.values()))
            changes.append(abs(logprob - before.logprobs[before.token]))
            if now.token != before.token:
                break
        by_prompt.append(fmean(changes))
    return fmean(by_prompt)


def allowed(old: Answers, limit: float) -> float:
    """Return the drift to accept. Only `old`'s noise counts, or a noisy release would pass."""
    return limit + NOISE_FACTOR * old.noise


def _ask(api: CompletionsApi, prompts: list[str]) -> list[list[GeneratedToken]]:
    answer, _ = api.complete(prompts, TOKENS, logprobs=TOP_TOKENS, return_tokens_as_token_ids=True)
    choices: list[Any] = sorted(answer["choices"], key=lambda choice: choice["index"])
    return [
        [
            GeneratedToken(token=token, logprobs=top)
            for token, top in zip(found["tokens"], found["top_logprobs"], strict=True)
        ]
        for found in (choice["logprobs"] for choice in choices)
    ]
