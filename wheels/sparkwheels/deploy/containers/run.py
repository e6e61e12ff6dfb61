"""Run containers in the foreground, and leave none behind."""

import os
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TextIO

from sparkwheels.deploy.caches.model_cache import return_to_owner
from sparkwheels.deploy.containers.detached import STOP_SECONDS
from sparkwheels.deploy.containers.launch import ContainerPlan
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.remote import SSH_FAILED
from sparkwheels.scripts import SCRIPTS, watchdog
from sparkwheels.util import console, process
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall

PATIENCE_SECONDS = STOP_SECONDS + 45
WATCHDOG = SCRIPTS / "watchdog.py"


def run_attached(plan: ContainerPlan, output: TextIO) -> None:
    """Run one container on this machine, with this terminal."""
    _make_directories(plan)
    client = process.start(plan.argv, stdout=output, env=os.environ | plan.spec.client_env)
    try:
        client.wait()
    finally:
        watchdog.end_container(client, **_ending_commands(plan))
        return_to_owner(plan.node, plan.spec.image)
    if client.returncode:
        raise _failure(plan, client.returncode)


def run_together(
    plans: Sequence[ContainerPlan],
    on_line: Callable[[ContainerPlan, str], None],
    *,
    one_service: bool,
) -> None:
    """Run a container on each node. Stop all if one fails.

    With `one_service`, they form one server, so all are stopped as soon as one ends.
    """
    ended: queue.SimpleQueue[tuple[ContainerPlan, int]] = queue.SimpleQueue()
    started: list[tuple[ContainerPlan, subprocess.Popen[bytes], threading.Thread]] = []

    def follow(plan: ContainerPlan, client: subprocess.Popen[bytes]) -> None:
        assert client.stdout
        # Text mode ends lines at "\r" too, so progress bars show as they move.
        with open(client.stdout.fileno(), errors="replace", closefd=False) as lines:
            for line in lines:
                on_line(plan, line.rstrip())
        ended.put((plan, client.wait()))

    try:
        for plan in plans:
            client = _start(plan)
            follower = threading.Thread(target=follow, args=(plan, client), daemon=True)
            follower.start()
            started.append((plan, client, follower))
        for _ in plans:
            plan, status = ended.get()
            if status or (one_service and plan is not plans[0]):
                raise _failure(plan, status)
            if one_service:
                return
    finally:
        if running := [str(plan.host) for plan, client, _ in started if client.poll() is None]:
            console.say(f"Stopping {', '.join(running)}")
        for _, client, _ in started:
            assert client.stdin
            client.stdin.close()  # This tells the node's watchdog to stop the container.
        for plan, client, follower in started:
            follower.join(PATIENCE_SECONDS)
            if follower.is_alive():
                client.terminate()
                remedy = process.quote(_ending_commands(plan)["remove"])
                console.warn(f"{plan.host} did not confirm that it stopped; there, run: {remedy}")
            elif client.returncode != SSH_FAILED:
                return_to_owner(plan.node, plan.spec.image)


def _make_directories(plan: ContainerPlan) -> None:
    """Make the model cache's folders beforehand, or the engine would give them to root."""
    cache = plan.node.models
    directories = [f"{cache.home}/modules", f"{cache.hub}/.locks"]
    remote.call(plan.host, remote.AGENT, "make_directories", directories=directories)


def _ending_commands(plan: ContainerPlan) -> dict[str, list[str]]:
    client, name = plan.node.client, plan.spec.name
    return {"stop": client.stop_command(name, STOP_SECONDS), "remove": client.remove_command(name)}


def _start(plan: ContainerPlan) -> subprocess.Popen[bytes]:
    _make_directories(plan)
    # In a session of its own, so that Ctrl-C reaches only us and the last lines still arrive.
    client = process.start(
        remote.python_command(plan.host),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert client.stdin
    arguments = {"run": plan.argv, "env": plan.spec.client_env, **_ending_commands(plan)}
    with suppress(BrokenPipeError):  # Its exit status will say why.
        client.stdin.write(ScriptCall(WATCHDOG, "run_on_host", arguments).line.encode())
    return client


def _failure(plan: ContainerPlan, status: int) -> Failure:
    if status == SSH_FAILED and not plan.host.is_local:
        return Failure(f"the connection to {plan.host} was lost, or its command ended with 255")
    return Failure(
        f"the container on {plan.host} ended with status {status}",
        "`sparkwheels explain` reads its output, and `sparkwheels doctor` checks the host.",
    )
