"""Plan the containers of `image.run`, which last as long as the task."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.launch import (
    ContainerPlan,
    LaunchOptions,
    cache_mounts,
    place,
    plan_container,
)
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.image.naming import PINS_LABEL
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.command import ServerCommand, secure_command
from sparkwheels.serving.running.containers import address_variables, server_container
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput

KEY_NAME = "image.run"  # All of its servers share one key.
# A server that is started through a shell, `env` or `python -m`, whose flags we cannot change.
WRAPPED_SERVER = re.compile(r"\bvllm\s+serve\b|-m\s+vllm\.entrypoints\.\S*(server|main\s+serve)")


def run_command(
    home: Home, words: Sequence[str], options: LaunchOptions, *, expose: bool, no_key: bool
) -> ServerCommand | None:
    """Give a `vllm serve` its memory limit, address and key. Return None for any other command."""
    if not words:
        raise BadInput("there is no command to run", "Add one, like: -- vllm serve MODEL")
    asks_for_help = vllm_flags.has_flag(words, "--help", "-h")
    if asks_for_help or not vllm_flags.is_serve(words):
        is_server = not asks_for_help and bool(WRAPPED_SERVER.search(" ".join(words)))
        if is_server and not (expose and no_key):
            raise BadInput(
                "this command starts a vLLM that cannot be kept to loopback or given a key",
                "Begin it with `vllm serve`, and give variables with --env. To run it as it is, "
                "open to the network, add --expose --no-key.",
            )
        if (expose or no_key) and not is_server:
            hint = "Any other command listens where it chooses."
            raise BadInput("--expose and --no-key are only for `vllm serve`", hint)
        return None
    if len(options.hosts) > 1:
        vllm_flags.check_can_span_nodes(words)
    words, note = vllm_flags.limit_memory(words)
    if note:
        console.warn(note)
    return secure_command(home, KEY_NAME, words, {}, options, expose=expose, no_key=no_key)


def plan_run(
    reference: str,
    command: ServerCommand | Sequence[str],
    options: LaunchOptions,
    attached: bool = False,
) -> list[ContainerPlan]:
    """Plan a container on each host. An `attached` one gets this task's stdin."""
    placements = place(reference, options)
    run_id = os.urandom(4).hex()
    plans = []
    for rank, placement in enumerate(placements):
        if isinstance(command, ServerCommand):
            has_python = PINS_LABEL in placement.image.labels  # Only our images are sure to.
            spec = server_container(command, placements, rank, plugin=has_python)
        else:
            env = address_variables(placement, command) if placement.link else {}
            spec = ContainerSpec(reference, command, env=env)
        spec = replace(
            spec,
            name=f"sparkwheels-{run_id}-{rank}",
            mounts=cache_mounts(placement.node),
            use_entrypoint=True,
            stdin=attached,
            tty=attached and sys.stdin.isatty() and sys.stdout.isatty(),
        )
        plans.append(plan_container(placement, options, spec))
    return plans
