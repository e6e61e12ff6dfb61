"""Containers that go on running after the task that started them has ended."""

import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.deploy.containers import agent
from sparkwheels.deploy.containers.launch import ContainerPlan
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.scripts import watchdog
from sparkwheels.util import process
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

# The watchdog travels in a variable, which the engine keeps with the container.
WATCHDOG_VARIABLE = "SPARKWHEELS_WATCHDOG"
WATCHDOG_COMMAND = (
    "python3",
    "-I",
    "-c",
    f"import os; exec(os.environ.pop({WATCHDOG_VARIABLE!r}))",
)


class ContainerState(Frozen):
    name: str
    labels: dict[str, str]
    running: bool
    exit_status: int
    out_of_memory: bool
    restarts: int


@dataclass(frozen=True)
class Container:
    host: Host
    program: str
    name: str

    def _command(self, *words: str) -> list[str]:
        return self.host.command([self.program, *words, self.name])

    def stop(self) -> None:
        """Stop the container, and keep it for its log."""
        self._run("stop", "-t", str(agent.STOP_SECONDS))

    def remove(self) -> None:
        self._run("rm", "--force")

    def _run(self, *words: str) -> None:
        try:
            process.run(self._command(*words), timeout=remote.ANSWER_SECONDS)
        except process.CommandFailed as error:
            raise Failure(f"{self.host}: `{words[0]}` failed: {error.output.strip()}") from error

    def open_log(self, lines: int | None, *, follow: bool) -> "subprocess.Popen[str]":
        """Start to read the last `lines` of the log, or all of it."""
        flags = [*(["--follow"] if follow else []), *([f"--tail={lines}"] if lines else [])]
        return process.start(
            self._command("logs", *flags),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",  # Text mode ends lines at "\r" too, so progress bars show.
            errors="replace",
        )

    def read_log(self, lines: int | None) -> str:
        # Podman 4's --tail scrambles a line that was written in several pieces.
        with self.open_log(lines if self.program == "docker" else None, follow=False) as reader:
            return "".join(deque(reader.stdout or (), lines))


def watchdog_source() -> str:
    return Path(watchdog.__file__).read_text(encoding="utf-8")


def restart_flag(store: str) -> str:
    """Return the flag with which a container starts again after a failure or a reboot."""
    # Podman starts only `always` containers at boot, through podman-restart.service.
    return "--restart=always" if store == "podman" else "--restart=unless-stopped"


def start(plan: ContainerPlan) -> None:
    arguments = {"argv": plan.argv, "env": plan.env, "directories": plan.directories}
    if error := remote.call(plan.host, remote.AGENT, "start", None, **arguments):
        hint = "`sparkwheels doctor` checks the host."
        raise Failure(f"{plan.host} could not start the container: {error}", hint)


def list_containers(host: Host, program: str, label: str) -> list[ContainerState]:
    found = remote.call(host, remote.AGENT, "containers", program=program, label=label)
    return [ContainerState(**fields) for fields in found]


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
