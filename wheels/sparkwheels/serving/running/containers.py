"""Plan the containers that run one command, and spread it over the nodes if it is `vllm serve`."""

import os
import sys
from collections.abc import Sequence

from sparkwheels.deploy.containers.launch import (
    ContainerPlan,
    LaunchOptions,
    Placement,
    place,
    plan_container,
)
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.serving import vllm_flags
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput


def plan_run(
    reference: str, command: Sequence[str], options: LaunchOptions, attached: bool = False
) -> list[ContainerPlan]:
    """Plan containers that last as long as the task. An `attached` one gets its stdin."""
    if not command:
        raise BadInput("there is no command to run", "Add one, like: -- vllm serve MODEL")
    is_server = vllm_flags.is_serve(command)
    if is_server and len(options.hosts) > 1:
        vllm_flags.check_can_span_nodes(command)
    if is_server:
        command, note = vllm_flags.limit_memory(command)
        if note:
            console.warn(note)
    placements = place(reference, options)
    run_id = os.urandom(4).hex()
    plans = []
    for rank, placement in enumerate(placements):
        spec = ContainerSpec(
            reference,
            node_command(command, placements, rank) if is_server else command,
            name=f"sparkwheels-{run_id}-{rank}",
            env=node_variables(placement),
            use_entrypoint=True,
            stdin=attached,
            tty=attached and sys.stdin.isatty() and sys.stdout.isatty(),
        )
        plans.append(plan_container(placement, options, spec))
    return plans


def node_command(command: Sequence[str], placements: Sequence[Placement], rank: int) -> list[str]:
    gpus = sum(len(placement.node.gpus) or 1 for placement in placements)
    head = placements[0].link
    return vllm_flags.for_node(command, rank, len(placements), gpus, head.address if head else "")


def node_variables(placement: Placement) -> dict[str, str]:
    # Without this, vLLM takes the address of the default route: the slow LAN port.
    return {"VLLM_HOST_IP": placement.link.address} if placement.link else {}
