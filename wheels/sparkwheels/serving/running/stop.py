"""Stop servers. A record is kept until all of its containers are known to be gone."""

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.detached import Container
from sparkwheels.deploy.hosts.remote import try_each
from sparkwheels.serving.running import servers, status
from sparkwheels.serving.running.servers import ALL, Server
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, raise_all


def stop_servers(home: Home, wanted: str, *, force: bool = False) -> dict[str, bool]:
    """Stop the server that `wanted` names, or ALL. Return whether each is known to have ended.

    With `force`, a server is forgotten even if one of its containers may still run.
    """
    with home.exclusive("servers", "starting or stopping a server"):
        chosen, damaged = servers.list_servers(home), servers.damaged_records(home)
        if wanted != ALL:
            damaged = [name for name in damaged if name == servers.server_name(wanted)]
            chosen = [] if damaged else [servers.find_server(home, wanted)]
        problems = {server.name: remove_containers(server) for server in chosen}
        problems |= {name: [servers.damaged(home, name)] for name in damaged}
        for name, failures in problems.items():
            if force or not failures:
                servers.forget_server(home, name)
    failures = [failure for found in problems.values() for failure in found]
    if not force:
        raise_all(failures)
    for failure in failures:
        console.warn(failure.message)
    return {name: not found for name, found in problems.items()}


def stop_containers(server: Server) -> bool:
    """Stop a server's containers, and keep their logs. Say whether all are known to have ended."""
    nodes = status.node_statuses(server)
    failures = try_each(Container.stop, status.existing_containers(server, nodes))
    return not any(failures) and all(node.state != "unreachable" for node in nodes)


def remove_containers(server: Server) -> list[Failure]:
    """Stop and remove a server's containers on all nodes. Return what failed."""

    def remove(container: Container) -> None:
        container.stop()
        container.remove()

    nodes = status.node_statuses(server)
    results = try_each(remove, status.existing_containers(server, nodes))
    messages = [node.detail for node in nodes if node.state == "unreachable"]
    messages += [result.message for result in results if result]
    hint = (
        "Try again once the node is back. If it is gone for good, run\n"
        f"`sparkwheels models.stop {server.name} --force`."
    )
    return [Failure(f"{server.name} may still run: {message}", hint) for message in messages]
