"""Answer several questions for the price of one import of vLLM."""

import gc
import os
import resource
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from . import api_server, command_line, configuration, internals
from .answer import Answer
from .report import Reporter

CPU_SECONDS = 1800  # Ends a loop that waits for data. An emulated run needs some minutes.


def answer_all(request: dict[str, Any], folder: Path) -> None:
    """Write the answer to each of the request's questions, as 0.json, 1.json and so on."""
    reporters = [
        Reporter(Answer(version("vllm")), folder / f"{number}.json")
        for number in range(len(request["questions"]))
    ]
    gc.disable()  # Most of the time goes to imports, and looking for their garbage slows them.
    try:
        load_vllm(request)
    except Exception as error:
        for reporter in reporters:
            reporter.fail(error, "flags")
            reporter.save()
        return
    gc.freeze()  # vLLM collects often, and need not go through its own modules each time.
    for reporter, arguments in zip(reporters, request["questions"], strict=True):
        reporter.save()
        # A start leaves much behind in vLLM's globals, so each gets a process of its own.
        if (child := os.fork()) == 0:
            try:
                resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                ask(arguments, request["memory"], reporter)
                reporter.save()
            finally:
                sys.stdout.flush()
                os._exit(0)
        os.waitpid(child, 0)


def load_vllm(request: dict[str, Any]) -> None:
    from . import engine, fake_gpu

    gpu = fake_gpu.FakeGpu(**request["gpu"])
    fake_gpu.pose_to_torch(gpu)
    fake_gpu.pose_to_triton(gpu)
    fake_gpu.pose_to_vllm(gpu, engine.NodeMemory(**request["memory"]).free)
    internals.import_all()


def ask(arguments: list[str], memory: dict[str, Any], reporter: Reporter) -> None:
    """Go through the start of `vllm serve ARGUMENTS`, for as long as vLLM agrees."""
    from .engine import DryRun, NodeMemory

    answer = reporter.answer
    parsed = config = None
    for step in (command_line.load_plugins, command_line.check_variables):
        with reporter.tolerating("flags"):
            step(answer)
    with reporter.tolerating("flags"):
        parsed = command_line.parse(arguments, answer)
    reporter.finish("flags")
    if not parsed:
        return
    with reporter.tolerating("model"):
        config = configuration.configure(parsed, answer)
    reporter.finish("model")
    if not config:
        return
    with reporter.tolerating("server"):
        if engine := DryRun(config, NodeMemory(**memory), reporter).start():
            if configuration.has_tokenizer(parsed):
                api_server.set_up(parsed, config, engine, reporter)
            reporter.finish("server")
