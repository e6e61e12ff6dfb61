"""The tasks that download and serve models."""

from dataclasses import replace

from sparkwheels.cli.cluster import IMAGE_HELP, LAUNCH_HELP, host_list
from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.flags import find_workspace
from sparkwheels.core.home import Home
from sparkwheels.serving.running.flags import SET_HELP, ServeFlags
from sparkwheels.util import console
from sparkwheels.util.numbers import whole_number

MODEL_HELP = "A model recipe (a name, file or URL), a Hub id, or a directory."
NAME_HELP = "The server, as models.status lists it."


@command("models.serve", model=MODEL_HELP, **IMAGE_HELP, **LAUNCH_HELP)
def serve(model: str, flags: ServeFlags, remainder: tuple[str, ...] = ()) -> Outcome:
    """Start a model, and leave it running. Words after `--` go to `vllm serve`."""
    from sparkwheels.cli.views import servers as views
    from sparkwheels.deploy.hosts.images import choose_reference
    from sparkwheels.serving.running.request import make_request

    workspace = find_workspace()
    whole_number("--timeout", flags.timeout, 1)
    if flags.tag:
        flags = replace(flags, tag=choose_reference(flags.profile, flags.release, flags.tag))
    request = make_request(workspace, model, remainder, host_list(flags.hosts), flags)
    for note in request.spec.notes:
        console.warn(note)
    if flags.print:
        return views.planned_commands(request, request.command(workspace.home))

    from sparkwheels.workflows.models.serve_model import serve_model

    return views.started(serve_model(workspace.home, request))


@command(
    "models.download",
    model=MODEL_HELP,
    hosts="Copy it to these too: a,b, or all in hosts.toml or .env.",
    set=SET_HELP,
    engine=IMAGE_HELP["engine"],
)
def download(
    model: str,
    hosts: str = "",
    set: tuple[str, ...] = (),
    engine: str = "auto",
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Download a model once, verify it, and send other hosts what they lack of it."""
    from sparkwheels.cli.views import models as views
    from sparkwheels.serving.model_recipes.resolve import resolve_model
    from sparkwheels.workflows.models.serve_model import download

    workspace, chosen = find_workspace(), host_list(hosts).hosts
    # A download runs nothing, so neither a recipe's image nor its code is a reason to refuse.
    spec = resolve_model(workspace, model, settings=set, flags=remainder, image="any", trust=True)
    return views.downloaded(download(workspace.home, spec, chosen, engine))


@command("models.list", update="Move each git collection to the newest commit of its ref.")
def list_recipes(update: bool = False) -> Outcome:
    """List the model recipes that can be served by name."""
    from sparkwheels.cli.views import models as views
    from sparkwheels.serving.model_recipes.recipe_collections import open_collections

    workspace = find_workspace()
    return views.recipe_list(workspace, open_collections(workspace, update=update))


@command("models.status")
def show_status() -> Outcome:
    """Say of each server whether it serves, and if it has stopped, why."""
    from sparkwheels.cli.views import servers as views
    from sparkwheels.deploy.hosts.remote import do_each
    from sparkwheels.serving.running import servers
    from sparkwheels.serving.running.status import server_status

    home = Home.find()
    listed, damaged = servers.list_servers(home), servers.damaged_records(home)
    for failure in (servers.damaged(home, name) for name in damaged):
        console.warn(f"{failure.message}\n{failure.hint}")
    return views.statuses(list(zip(listed, do_each(server_status, listed), strict=True)), damaged)


@command("models.key", name=f"{NAME_HELP} Or image.run, for its servers.")
def key(name: str) -> Outcome:
    """Print a server's API key."""
    from sparkwheels.serving.running.keys import find_key

    found = find_key(Home.find(), name)
    return Outcome({"key": found}, [found])


@command(
    "models.logs",
    name=NAME_HELP,
    lines="How many of each node's last lines to show; 0 is all.",
    follow="Go on showing new lines.",
)
def logs(name: str, lines: str = "200", follow: bool = False) -> Outcome:
    """Show a server's log from all of its nodes."""
    from sparkwheels.deploy.containers.detached import Container, following_logs
    from sparkwheels.serving.running import servers, status

    count = whole_number("--lines", lines, 0) or None
    server = servers.find_server(Home.find(), name)
    nodes = status.node_statuses(server)
    for node in nodes:
        if node.state in ("removed", "unreachable"):
            console.warn(node.detail)
    if follow:

        def show(container: Container, line: str) -> None:
            print(status.labelled(server, container.host.name, line), flush=True)

        with following_logs(status.existing_containers(server, nodes), count, show) as readers:
            for reader in readers:
                reader.join()
        return Outcome({"name": server.name}, [])
    found = status.read_logs(server, nodes, count)
    text = [
        status.labelled(server, host, line)
        for host, log in found.items()
        for line in log.splitlines()
    ]
    data = {"name": server.name, "nodes": [{"host": h, "log": log} for h, log in found.items()]}
    return Outcome(data, ["\n".join(text)])


@command(
    "models.stop",
    name=f"{NAME_HELP} Or all.",
    force="Forget the server even if a node cannot be reached.",
)
def stop(name: str, force: bool = False) -> Outcome:
    """Stop a server on all of its nodes."""
    from sparkwheels.serving.running.stop import stop_servers

    ended = stop_servers(Home.find(), name, force=force)
    text = [
        f"Stopped {each}." if has_ended else f"Forgot {each}, which may still run."
        for each, has_ended in ended.items()
    ]
    unconfirmed = [each for each, has_ended in ended.items() if not has_ended]
    data = {"stopped": list(ended), "unconfirmed": unconfirmed}
    return Outcome(data, [*text] or ["There is no server to stop."])
