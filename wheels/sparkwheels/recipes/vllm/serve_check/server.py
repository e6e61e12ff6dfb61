"""Run `vllm serve` on loopback for the length of one check."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, files
from typing import Any, NamedTuple
from unittest import SkipTest
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

# A module that the jit-cache lacks can take FlashInfer an hour and 40 GB to compile. With this as
# its compiler, it fails at once, and with a word that we can find in the log.
NO_COMPILER = "sparkwheels-does-not-compile-here"


class Completion(NamedTuple):
    prompt: list[int]
    tokens: list[int]
    logprobs: list[float]


class ServerFailed(Exception):
    """The server ended, or refused a request."""


class LoopbackApi:
    def __init__(self, port: int, deadline: float) -> None:
        self._url, self._deadline = f"http://127.0.0.1:{port}/v1", deadline

    def wait_for(self, process: subprocess.Popen[str]) -> None:
        while process.poll() is None:
            with suppress(OSError):
                self._model = self._call("models")["data"][0]["id"]
                return
            if time.monotonic() > self._deadline:
                raise TimeoutError
            time.sleep(0.5)
        raise ServerFailed(f"vllm serve ended with status {process.returncode}")

    def complete(self, prompts: list[list[int]], count: int) -> list[Completion]:
        """Generate `count` greedy tokens for each prompt, as one batch."""
        body = {"model": self._model, "prompt": prompts, "max_tokens": count, "temperature": 0}
        body |= {"ignore_eos": True, "logprobs": 0, "return_tokens_as_token_ids": True}
        completions = []
        for choice in self._call("completions", body)["choices"]:
            found = choice["logprobs"]
            tokens = [int(token.removeprefix("token_id:")) for token in found["tokens"]]
            if len(tokens) != count:
                raise ServerFailed(f"asked for {count} tokens, and got {len(tokens)}")
            completions.append(
                Completion(prompts[choice["index"]], tokens, found["token_logprobs"])
            )
        return completions

    def _call(self, route: str, body: object = None) -> Any:
        data = json.dumps(body).encode() if body else None
        request = Request(f"{self._url}/{route}", data, {"Content-Type": "application/json"})
        seconds = max(self._deadline - time.monotonic(), 0.1)
        try:
            return json.load(build_opener(ProxyHandler({})).open(request, None, seconds))
        except HTTPError as error:  # vLLM answers 400 if a logprob is NaN.
            raise ServerFailed(f"vllm serve answered {error.code}: {error.read()!r}") from None


@contextmanager
def running_server(words: list[str], seconds: float, *, may_compile: bool) -> Iterator[LoopbackApi]:
    """Start a server, and yield its API once it answers.

    Without `may_compile`, the check is skipped if the server needs a module that is not cached.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {**os.environ, "PYTHONFAULTHANDLER": "1"}
    env |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    if not may_compile:
        env["FLASHINFER_NVCC"] = NO_COMPILER
        if not _is_cached("sampling"):  # Greedy requests do not need it, but vLLM would load it.
            env["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    process = subprocess.Popen(
        ["vllm", "serve", *words, "--host=127.0.0.1", f"--port={port}"],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    log: list[str] = []
    reader = threading.Thread(target=_copy_output, args=(process, log), daemon=True)
    reader.start()
    api = LoopbackApi(port, time.monotonic() + 0.9 * seconds)
    try:
        api.wait_for(process)
        yield api
    except TimeoutError:
        _signal_all(process.pid, signal.SIGABRT)  # Each process dumps its stacks.
        reader.join(5)
        sys.exit("vllm serve hung; its stacks are above")
    except (ServerFailed, OSError) as failure:
        reader.join(5)
        if NO_COMPILER not in (text := "".join(log)):
            sys.exit(str(failure))
        modules = re.findall(r"Building JIT module (\w+)", text) or ["a module that it needs"]
        raise SkipTest(f"the jit-cache lacks {modules[0]}") from None
    finally:
        _signal_all(process.pid, signal.SIGKILL)


def _is_cached(module: str) -> bool:
    try:
        return any(path.name == f"{module}.so" for path in files("flashinfer-jit-cache") or ())
    except PackageNotFoundError:
        return False


def _copy_output(process: subprocess.Popen[str], log: list[str]) -> None:
    for line in process.stdout or ():
        log.append(line)
        sys.stderr.write(line)


def _signal_all(pid: int, number: int) -> None:
    import psutil  # vLLM requires it.

    with suppress(psutil.NoSuchProcess):
        for process in (*psutil.Process(pid).children(recursive=True), psutil.Process(pid)):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
