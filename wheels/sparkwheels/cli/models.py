"""The tasks that download and serve models."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from invoke.tasks import Task

from sparkwheels.cli.cluster import IMAGE_HELP, LAUNCH_HELP, host_list
from sparkwheels.cli.command import Outcome, command
from sparkwheels.serving.running.flags import SET_HELP, ServeFlags
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, raise_all

if TYPE_CHECKING:
    from sparkwheels.profile.workspace import Workspace

MODEL_HELP = "A model recipe (a name, file or URL), a Hub id, or a directory."
NAME_HELP = "The server, as models.status lists it."


def _workspace() -> "Workspace":
    from sparkwheels.core.home import Home
    from sparkwheels.profile.workspace import Workspace

    return Workspace.find(Home.find())


def _whole_number(flag: str, text: str) -> int:
    if not text.isdecimal():
        raise BadInput(f"{flag} is {text!r}", "Give a whole number.")
    return int(text)


def _serve_task(function: Callable[..., Outcome]) -> Task[Any]:
    """Make the task, with a flag for each field of `ServeFlags`."""
    model, remainder, _ = inspect.signature(function).parameters.values()
    flags = inspect.signature(ServeFlags).parameters.values()
    setattr(function, "__signature__", inspect.Signature([model, *flags, remainder]))  # noqa: B010
    texts = {
        flag.name: text for flag in flags for text in getattr(flag.annotation, "__metadata__", ())
    }
    return command("models.serve", model=MODEL_HELP, **IMAGE_HELP, **LAUNCH_HELP, **texts)(function)


@_serve_task
def serve(model: str, remainder: tuple[str, ...] = (), **given: Any) -> Outcome:
    """Start a model, and leave it running. Words after `--` go to `vllm serve`."""
    from sparkwheels.cli.views import models as views
    from sparkwheels.deploy.containers.launch import parse_options
    from sparkwheels.deploy.hosts.images import choose_reference
    from sparkwheels.serving.model_recipes.resolve import resolve_model
    from sparkwheels.serving.running.start import ServeRequest

    flags = ServeFlags(**given)
    workspace, listed = _workspace(), host_list(flags.hosts)
    _whole_number("--timeout", flags.timeout)
    if flags.tag:
        flags = replace(flags, tag=choose_reference(flags.profile, flags.release, flags.tag))
    spec = resolve_model(
        workspace,
        model,
        settings=flags.set,
        flags=remainder,
        mods=flags.mod,
        nodes=len(listed.hosts),
        profile=flags.profile,
        image=flags.tag,
    )
    listed = replace(listed, hosts=listed.hosts[: spec.nodes])
    options = parse_options(listed, flags.engine, flags.env, flags.volume, flags.interface)
    for note in spec.notes:
        console.warn(note)
    if flags.print:
        return views.planned_commands(spec, options)

    from sparkwheels.workflows.models.serve_model import serve_model

    return views.started(*serve_model(workspace.home, ServeRequest(spec, options, flags)))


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

    workspace, chosen = _workspace(), host_list(hosts).hosts
    # A download needs no particular image, so no container is a reason to refuse.
    spec = resolve_model(workspace, model, settings=set, flags=remainder, image="any")
    return views.downloaded(download(workspace.home, spec, chosen, engine))


@command("models.list", update="Move each git collection to the newest commit of its ref.")
def list_recipes(update: bool = False) -> Outcome:
    """List the model recipes that can be served by name."""
    from sparkwheels.cli.views import models as views
    from sparkwheels.serving.model_recipes.recipe_collections import open_collections

    workspace = _workspace()
    return views.recipe_list(workspace, open_collections(workspace, update=update))


@command("models.status")
def status() -> Outcome:
    """Say of each server whether it serves, and if it has stopped, why."""
    from sparkwheels.cli.views import models as views
    from sparkwheels.deploy.hosts.remote import do_each
    from sparkwheels.serving.running.servers import list_servers, server_status

    servers = list_servers(_workspace().home)
    return views.statuses(list(zip(servers, do_each(server_status, servers), strict=True)))


@command(
    "models.logs",
    name=NAME_HELP,
    lines="How many of each node's last lines to show; 0 is all.",
    follow="Go on showing new lines.",
)
def logs(name: str, lines: str = "200", follow: bool = False) -> Outcome:
    """Show a server's log from all of its nodes."""
    from sparkwheels.deploy.containers.detached import Container, following_logs
    from sparkwheels.serving.running import servers
    from sparkwheels.serving.running.readiness import labelled

    count = _whole_number("--lines", lines) or None
    server = servers.find_server(_workspace().home, name)
    nodes = servers.node_statuses(server)
    for node in nodes:
        if node.state in ("removed", "unreachable"):
            console.warn(node.detail)
    if follow:

        def show(container: Container, line: str) -> None:
            print(labelled(server.containers, container.host.name, line), flush=True)

        with following_logs(servers.existing_containers(server, nodes), count, show) as readers:
            for reader in readers:
                reader.join()
        return Outcome({"name": server.name}, [])
    found = servers.read_logs(server, nodes, count)
    text = [
        labelled(server.containers, host, line)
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
    from sparkwheels.serving.running import servers

    home = _workspace().home
    chosen = servers.list_servers(home) if name == "all" else [servers.find_server(home, name)]
    failures = []
    for server in chosen:
        failed = servers.stop_server(server)
        if force or not failed:
            servers.forget_server(home, server)
        failures += failed
    for failure in failures:
        failure.hint = "Run this again once the node is back, or add --force to forget it."
        if force:
            console.warn(failure.message)
    if not force:
        raise_all(failures)
    names = [server.name for server in chosen]
    return Outcome({"stopped": names}, [f"Stopped {', '.join(names) or 'nothing: none runs'}."])
