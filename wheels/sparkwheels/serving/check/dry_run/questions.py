"""Answer several questions for the price of one import of vLLM."""

import gc
import json
import os
import sys
import traceback
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .answer import Answer, Remark, describe


def answer_all(request: dict[str, Any], folder: Path) -> None:
    """Write the answer to each of the request's questions, as 0.json, 1.json and so on."""
    gc.disable()  # The imports make little garbage, and looking for it slows them.
    failure = None
    try:
        _load_vllm(request["gpu"])
    except Exception as error:
        traceback.print_exc()
        failure = error
    gc.freeze()  # vLLM collects often, and need not go through its own modules each time.
    gc.enable()
    for number, arguments in enumerate(request["questions"]):
        # A start leaves much behind in vLLM's globals, so each gets a process of its own.
        if (child := os.fork()) == 0:
            answer = _unanswered(failure) if failure else ask(arguments, request["limits"])
            (folder / f"{number}.json").write_text(json.dumps(asdict(answer)))
            sys.stdout.flush()
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            crash = _unanswered(RuntimeError("the dry run crashed"))
            (folder / f"{number}.json").write_text(json.dumps(asdict(crash)))


def _load_vllm(description: dict[str, Any]) -> None:
    from . import fake_gpu

    gpu = fake_gpu.FakeGpu(**description)
    fake_gpu.pose_to_torch(gpu)
    fake_gpu.pose_to_triton(gpu)
    fake_gpu.pose_to_vllm(gpu)
    from . import command_line, configuration, engine  # noqa: F401  Once, before the forks.


def ask(arguments: list[str], limits: dict[str, int]) -> Answer:
    """Go through the start of `vllm serve ARGUMENTS`, for as long as vLLM agrees."""
    from vllm.plugins import load_general_plugins

    from . import command_line, configuration, engine

    answer = Answer(vllm=version("vllm"))
    try:
        load_general_plugins()
        command_line.check_variables(answer)
        parsed = command_line.parse(arguments, answer)
        config = parsed and configuration.configure(parsed, answer)
        if config:
            engine.DryRun(config, limits, answer).start()
    except Exception as error:  # vLLM's refusals are caught above. This is a change inside it.
        traceback.print_exc()
        return _unanswered(error)
    return answer


def _unanswered(error: Exception) -> Answer:
    return Answer(version("vllm"), asked=False, warnings=[Remark("unchecked", describe(error))])
