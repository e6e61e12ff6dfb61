"""Containers that go on running after the task that started them has ended."""

import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from sparkwheels.deploy.containers.launch import ContainerPlan
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.engines.commands import EngineClient
from sparkwheels.util import process
from sparkwheels.util.errors import Failure, about
from sparkwheels.util.frozen import Frozen
from sparkwheels.util.script_call import VARIABLE, ScriptCall, loader

STOP_SECONDS = 15


class ContainerState(Frozen):
    name: str
    labels: dict[str, str]
    running: bool
    exit_status: int
    out_of_memory: bool
    restarts: int
    env: dict[str, str] = Field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Container:
    host: Host
    program: str
    name: str

    @property
    def client(self) -> EngineClient:
        return remote.engine_client(self.host, self.program)

    def stop(self) -> None:
        """Stop the container, and keep it for its log."""
        with about(self.host.name):
            self.client.stop(self.name, STOP_SECONDS)

    def remove(self) -> None:
        with about(self.host.name):
            self.client.remove(self.name)

    def call(self, call: ScriptCall) -> Any:
        """Carry out a call inside the running container, and return its result."""
        # Without this, the loader would repeat the call that the container was started with.
        python = loader("env", "-u", VARIABLE, "python3", "-I")
        command = self.host.command(self.client.exec_command(self.name, python))
        return call.run(command, remote.ANSWER_SECONDS)

    def open_log(self, lines: int | None, *, follow: bool) -> "subprocess.Popen[str]":
        """Start to read the last `lines` of the log, or all of it."""
        return process.start(
            self.host.command(self.client.logs_command(self.name, lines, follow=follow)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",  # Text mode ends lines at "\r" too, so progress bars show.
            errors="replace",
        )

    def read_log(self, lines: int | None) -> str:
        # Podman 4's --tail scrambles a line that was written in several pieces, and is no faster.
        with self.open_log(lines if self.program == "docker" else None, follow=False) as reader:
            return "".join(deque(reader.stdout or (), lines))


def start(plan: ContainerPlan) -> None:
    """Create the container, and then start it.

    If this task is killed in between, nothing runs that a later stop could have missed.
    """
    env = plan.spec.client_env
    error = remote.call(plan.host, remote.AGENT, "create", None, argv=plan.argv, env=env)
    if not error:
        try:
            plan.node.client.start(plan.spec.name)
        except process.CommandFailed as failure:
            error = failure.output.strip() or f"exit status {failure.status}"
    if error:
        hint = "`sparkwheels doctor` checks the host."
        raise Failure(f"{plan.host} could not start the container: {error}", hint)


def list_containers(host: Host, program: str, label: str) -> list[ContainerState]:
    """Describe a host's containers that have a label, running or not."""
    try:
        inspections = remote.engine_client(host, program).containers(label)
    except process.CommandFailed as error:
        raise Failure(f"{host} did not answer: {error.last_line}") from error
    return [
        ContainerState(
            name=found["Name"].lstrip("/"),
            labels=found["Config"]["Labels"],
            running=found["State"]["Running"],
            exit_status=found["State"]["ExitCode"],
            out_of_memory=found["State"]["OOMKilled"],
            restarts=found["RestartCount"],
            env=dict(text.partition("=")[::2] for text in found["Config"]["Env"] or ()),
        )
        for found in inspections
    ]


@contextmanager
def following_logs(
    containers: Sequence[Container], lines: int | None, on_line: Callable[[Container, str], None]
) -> Iterator[list[threading.Thread]]:
    """Hand each line of every container's log to `on_line`. Each thread ends with its log."""

    def read(container: Container, reader: "subprocess.Popen[str]") -> None:
        assert reader.stdout
        for line in reader.stdout:
            on_line(container, line.rstrip())

    with ExitStack() as stack:
        threads = []
        for container in containers:
            reader = container.open_log(lines, follow=True)
            stack.callback(reader.terminate)
            threads.append(threading.Thread(target=read, args=(container, reader), daemon=True))
            threads[-1].start()
        yield threads
