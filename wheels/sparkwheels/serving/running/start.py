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
    parse_volume,
    place,
    plan_container,
)
from sparkwheels.deploy.containers.run import WATCHDOG
from sparkwheels.deploy.hosts.remote import do_each, try_each
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.image.naming import RELEASE_LABEL
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.running import clashes, servers
from sparkwheels.serving.running.containers import node_command, node_variables
from sparkwheels.serving.running.flags import ServeFlags
from sparkwheels.serving.running.servers import Server
from sparkwheels.util import script_call
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall, loader

EVERY_ADDRESS = ("", "0.0.0.0", "::")


@dataclass(frozen=True)
class ServeRequest:
    spec: ModelSpec
    options: LaunchOptions
    flags: ServeFlags

    @property
    def claim(self) -> clashes.Claim:
        name = servers.server_name(self.flags.name or self.spec.name)
        return clashes.Claim(name, self.spec.flags)


def start_server(
    home: Home, request: ServeRequest, image: str, volumes: Mapping[str, Sequence[str]]
) -> Server:
    """Start a container of `image` on each node. `volumes` has each host's mounts, by its name."""
    with home.exclusive("servers", "starting a server"):
        placements = place(image, request.options)
        clashes.refuse_clashes(request.claim, [placement.node for placement in placements])
        _retire_earlier(home, request.claim.name)
        plans = _plan_containers(request, placements, volumes)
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


def _plan_containers(
    request: ServeRequest, placements: Sequence[Placement], volumes: Mapping[str, Sequence[str]]
) -> list[ContainerPlan]:
    claim, command, options = request.claim, request.spec.command, request.options
    head, ports = placements[0], [claim.port]
    meeting: dict[str, object] = {}
    if head.link:
        usual = options.master_port or vllm_flags.DEFAULT_MASTER_PORT
        first = vllm_flags.whole_number(command, "--master-port", usual)
        master_port, port = clashes.free_ports(head.node, first, 2, claim.port)
        command = [*vllm_flags.without(command, "--master-port"), "--master-port", str(master_port)]
        ports += [master_port, port]
        meeting = {"nodes": len(placements), "address": head.link.address, "port": port}
        meeting["token"] = os.urandom(8).hex()

    plans = []
    for rank, placement in enumerate(placements):
        node = placement.node
        spec = ContainerSpec(
            placement.reference,
            node_command(command, placements, rank),
            name=f"sparkwheels-{claim.name}-{rank}",
            mounts=[parse_volume(text, ()) for text in volumes.get(node.host.name, ())],
            env={**node_variables(placement), **request.spec.env},
            labels={
                servers.SERVER_LABEL: claim.name,
                clashes.PORTS_LABEL: "" if rank else " ".join(map(str, ports)),
                clashes.MEMORY_LABEL: str(claim.memory_on(node)),
            },
            detach=True,
            keep=True,
            restart=request.flags.restart,
        )
        if meeting:
            call = ScriptCall(WATCHDOG, "run_in_container", {"rank": rank, **meeting})
            argv = [*loader("python3", "-I"), *spec.argv]
            spec = replace(spec, argv=argv, secrets={script_call.VARIABLE: call.line})
        plans.append(plan_container(placement, options, spec))
    return plans


def _describe(
    request: ServeRequest, placements: Sequence[Placement], plans: Sequence[ContainerPlan]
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
        image=placements[0].reference,
        release=placements[0].image.labels.get(RELEASE_LABEL, ""),
        url=f"{url(public)}/v1",
        url_on_head=url(on_head),
        restarts=request.flags.restart,
        containers=tuple(Container(plan.host, plan.argv[0], plan.spec.name) for plan in plans),
    )
