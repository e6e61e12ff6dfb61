"""Start a server's containers on its nodes, and record it."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers import detached
from sparkwheels.deploy.containers.detached import Container
from sparkwheels.deploy.containers.launch import Placement, plan_container
from sparkwheels.deploy.containers.run import WATCHDOG
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.engines.commands import ContainerSpec, Mount
from sparkwheels.image.naming import RELEASE_LABEL
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running import clashes, servers, status, stop
from sparkwheels.serving.running.command import EVERY_ADDRESS, LOOPBACK, ServerCommand
from sparkwheels.serving.running.containers import server_container
from sparkwheels.serving.running.request import ServeRequest
from sparkwheels.serving.running.servers import Server
from sparkwheels.util import script_call
from sparkwheels.util.errors import Failure, raise_all
from sparkwheels.util.script_call import ScriptCall


def refuse_to_start(home: Home, command: ServerCommand, nodes: Sequence[Node]) -> None:
    """Refuse a server if its name may be in use on any host, or its port or memory is taken."""
    servers.restore_records(home, [(node.host, node.working_engine().program) for node in nodes])
    if earlier := servers.server_called(home, command.name):
        states = status.node_statuses(earlier)
        stop_it = f"`sparkwheels models.stop {earlier.name}`"
        if any(node.state == "running" for node in states):
            hint = f"Run {stop_it}, or start a second one with --name."
            raise Failure(f"a server called {earlier.name} is running already", hint)
        if silent := [node.detail for node in states if node.state == "unreachable"]:
            hint = f"Run {stop_it} first, or start a second one with --name."
            raise Failure(f"a server called {earlier.name} may still run: {silent[0]}", hint)
    if command.name in servers.damaged_records(home):
        raise servers.damaged(home, command.name)
    clashes.refuse_clashes(command.words, nodes)


def start_server(
    home: Home,
    request: ServeRequest,
    command: ServerCommand,
    placements: Sequence[Placement],
    mounts: Mapping[Host, Sequence[Mount]],
) -> Server:
    """Record a server and start its containers, in place of any stopped one of that name."""
    with home.exclusive("servers", "starting or stopping a server"):
        refuse_to_start(home, command, [placement.node for placement in placements])
        if earlier := servers.server_called(home, command.name):
            raise_all(stop.remove_containers(earlier))
            servers.forget_server(home, earlier.name)
        server = _describe(request, command, placements)
        specs = _container_specs(command, placements, request.options.master_port)
        plans = []
        for spec, placement, container in zip(specs, placements, server.containers, strict=True):
            lasting = replace(
                spec,
                name=container.name,
                mounts=mounts[container.host],
                labels={**spec.labels, **servers.server_labels(home, server)},
                detach=True,
                keep=True,
                restart=server.restarts,
            )
            plans.append(plan_container(placement, request.options, lasting))
        servers.save_server(home, server)  # First, so that an interrupted start can be stopped.
        try:
            do_each(detached.start, plans)
        except Failure:
            if not stop.remove_containers(server):
                servers.forget_server(home, server.name)
            raise
    return server


def _container_specs(
    command: ServerCommand, placements: Sequence[Placement], usual_port: int | None
) -> list[ContainerSpec]:
    """Return each node's container. In a cluster, they meet on the head and watch each other."""
    head = placements[0]
    if not head.link:
        return [server_container(command, placements, 0)]
    usual_port = usual_port or vllm_flags.DEFAULT_MASTER_PORT
    first = vllm_flags.whole_number(command.words, "--master-port", usual_port)
    master_port, port = clashes.free_ports(head.node, first, 2, command.port)
    words = (*vllm_flags.without(command.words, "--master-port"), "--master-port", str(master_port))
    token = os.urandom(16).hex()
    meeting = {"nodes": len(placements), "address": head.link.address, "port": port, "token": token}
    specs = []
    for rank in range(len(placements)):
        spec = server_container(replace(command, words=words), placements, rank)
        # Only one call fits in the variable, so the watchdog hands on the one that is there.
        inner = {script_call.VARIABLE: spec.env[script_call.VARIABLE]}
        call = ScriptCall(WATCHDOG, "run_in_container", {"rank": rank, "env": inner, **meeting})
        ports = {} if rank else {clashes.PORTS_LABEL: f"{command.port} {master_port} {port}"}
        specs.append(
            replace(
                spec,
                argv=[*script_call.loader("python3", "-I"), *spec.argv],
                secrets={**spec.secrets, script_call.VARIABLE: call.line},
                labels={**spec.labels, **ports},
            )
        )
    return specs


def _describe(
    request: ServeRequest, command: ServerCommand, placements: Sequence[Placement]
) -> Server:
    head, start_id = placements[0].node.host, os.urandom(4).hex()
    public = on_head = command.host
    if command.host in (EVERY_ADDRESS, "::"):
        public = socket.gethostname() if head.address == "localhost" else head.address
        on_head = "::1" if command.host == "::" else LOOPBACK
    scheme = "https" if vllm_flags.has_flag(command.words, "--ssl-certfile") else "http"

    def url(address: str) -> str:
        return f"{scheme}://{f'[{address}]' if ':' in address else address}:{command.port}"

    def container(rank: int) -> Container:
        node, name = placements[rank].node, f"sparkwheels-{command.name}-{rank}"
        program = node.working_engine().program
        others = detached.list_containers(node.host, program, servers.SERVER_LABEL)
        is_taken = any(other.name == name for other in others)  # By another home's server.
        return Container(node.host, program, f"{name}-{start_id}" if is_taken else name)

    return Server(
        name=command.name,
        model=request.spec.model,
        image=placements[0].reference,
        release=placements[0].image.labels.get(RELEASE_LABEL, ""),
        url=f"{url(public)}/v1",
        url_on_head=url(on_head),
        restarts=request.flags.restart,
        containers=tuple(do_each(container, range(len(placements)))),
        start_id=start_id,
        exposed=command.is_exposed,
        has_key=bool(command.keys),
    )
