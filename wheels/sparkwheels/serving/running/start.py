"""Start a server's containers on its nodes, and record it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers import detached
from sparkwheels.deploy.containers.detached import Container
from sparkwheels.deploy.containers.launch import (
    ContainerPlan,
    LaunchOptions,
    Placement,
    place,
    plan_container,
)
from sparkwheels.deploy.hosts.remote import do_each, try_each
from sparkwheels.image.naming import RELEASE_LABEL
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.running import clashes, servers
from sparkwheels.serving.running.containers import node_command, node_variables
from sparkwheels.serving.running.servers import Server
from sparkwheels.util.errors import Failure

EVERY_ADDRESS = ("", "0.0.0.0", "::")


@dataclass(frozen=True)
class StartRequest:
    spec: ModelSpec
    claim: clashes.Claim
    image: str
    options: LaunchOptions
    volumes: Mapping[str, Sequence[str]]  # More for each host, by its name.
    master_port: int | None
    restart: bool


def start_server(home: Home, request: StartRequest) -> Server:
    with home.exclusive("servers", "starting a server"):
        placements = place(request.image, request.options)
        clashes.refuse_clashes(request.claim, [placement.node for placement in placements])
        _retire_earlier(home, request.claim.name)
        plans = _plan_containers(request, placements)
        server = _describe(request, placements, plans)
        try_each(Container.remove, server.containers)  # Any that an earlier server left.
        servers.save_server(home, server)  # First, so that an interrupted start can be stopped.
        try:
            do_each(detached.start, plans)
        except Failure:
            if not servers.stop_server(server):
                servers.forget_server(home, server)
            raise
    return server


def refuse_if_running(home: Home, name: str) -> None:
    """Refuse a name that is in use, even on other hosts."""
    for server in servers.list_servers(home):
        if server.name == name and any(n.state == "running" for n in servers.node_statuses(server)):
            raise clashes.already_running(name)


def _retire_earlier(home: Home, name: str) -> None:
    refuse_if_running(home, name)
    for server in servers.list_servers(home):
        if server.name == name:
            servers.stop_server(server)


def _plan_containers(request: StartRequest, placements: Sequence[Placement]) -> list[ContainerPlan]:
    claim, command, options = request.claim, request.spec.command, request.options
    head, ports = placements[0], [claim.port]
    watchdog_arguments: list[str] = []
    if head.link:
        first = request.master_port or vllm_flags.DEFAULT_MASTER_PORT
        given = vllm_flags.whole_number(command, "--master-port", 0)
        master_port, watchdog_port = clashes.free_ports(head.node, given or first, 2, claim.port)
        command = [*vllm_flags.without(command, "--master-port"), "--master-port", str(master_port)]
        ports += [master_port, watchdog_port]
        token = os.urandom(8).hex()
        watchdog_arguments = [str(len(placements)), head.link.address, str(watchdog_port), token]
        secrets = {**options.secrets, detached.WATCHDOG_VARIABLE: detached.watchdog_source()}
        options = replace(options, secrets=secrets)

    plans = []
    for rank, placement in enumerate(placements):
        node = placement.node
        words = node_command(command, placements, rank)
        if watchdog_arguments:
            words = [*detached.WATCHDOG_COMMAND, str(rank), *watchdog_arguments, *words]
        labels = {
            servers.SERVER_LABEL: claim.name,
            clashes.PORTS_LABEL: "" if rank else " ".join(map(str, ports)),
            clashes.MEMORY_LABEL: claim.memory_on(node),
        }
        run_flags = ["--detach", "--entrypoint="]
        run_flags += [f"--label={name}={value}" for name, value in labels.items()]
        if request.restart:
            run_flags.append(detached.restart_flag(node.working_engine().store))
        volumes = (*request.volumes.get(node.host.name, ()), *options.volumes)
        env = {**node_variables(placement), **request.spec.env}
        name = f"sparkwheels-{claim.name}-{rank}"
        own_options = replace(options, volumes=volumes)
        plans.append(plan_container(placement, own_options, name, words, env, run_flags))
    return plans


def _describe(
    request: StartRequest, placements: Sequence[Placement], plans: Sequence[ContainerPlan]
) -> Server:
    flags, port = request.spec.flags, request.claim.port
    scheme = "https" if vllm_flags.has_flag(flags, "--ssl-certfile") else "http"
    listens_on = vllm_flags.value_of(flags, "--host") or ""
    public, on_head = listens_on, listens_on
    if listens_on in EVERY_ADDRESS:
        public = plans[0].host.address
        on_head = "::1" if listens_on == "::" else "127.0.0.1"

    def url(address: str) -> str:
        return (
            f"{scheme}://[{address}]:{port}" if ":" in address else f"{scheme}://{address}:{port}"
        )

    return Server(
        name=request.claim.name,
        model=request.spec.model,
        image=request.image,
        release=placements[0].image.labels.get(RELEASE_LABEL, ""),
        url=f"{url(public)}/v1",
        url_on_head=url(on_head),
        restarts=request.restart,
        containers=tuple(Container(plan.host, plan.argv[0], plan.name) for plan in plans),
    )
