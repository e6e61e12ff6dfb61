"""Take a model from its name to a server that is ready for clients, on one node or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from sparkwheels.core.home import Home
from sparkwheels.deploy.caches import share
from sparkwheels.deploy.caches.model_cache import return_to_owner
from sparkwheels.deploy.containers.launch import LaunchOptions, Placement, place
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import LOCALHOST, Host
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.downloads.distribute import (
    Distributed,
    distribute,
    mounts_on,
    require_inputs,
)
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.running import precompile, readiness, start
from sparkwheels.serving.running.command import ServerCommand
from sparkwheels.serving.running.request import ServeRequest
from sparkwheels.serving.running.servers import Server
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.timing import Stopwatch
from sparkwheels.workflows.models.prepare_image import prepare_image


@dataclass(frozen=True)
class StartedServer:
    server: Server
    command: ServerCommand
    served_name: str  # The model's name in the API.
    route: str  # On which it has answered.
    seconds: Mapping[str, float]  # What each phase of the start took.


def serve_model(home: Home, request: ServeRequest) -> StartedServer:
    """Start a server and wait until it is ready. Quick checks come before the slow steps."""
    spec, options, flags = request.spec, request.options, request.flags
    stopwatch = Stopwatch()
    command = request.command(home)
    require_inputs(spec)
    nodes = do_each(lambda host: inspect_node(host, flags.tag, options.engine), options.hosts)
    _require_enough_gpus(spec, nodes)
    start.refuse_to_start(home, command, nodes)

    image, missing = prepare_image(home, request, nodes, stopwatch)
    models = download(home, spec, options.hosts, options.engine, image)
    stopwatch.lap("download")
    placements = place(image, options)
    _prepare_caches(placements, options, command, missing)
    stopwatch.lap("compiling and sharing kernels")
    do_each(lambda node: _free_page_cache(node, models), nodes)

    mounts = {host: mounts_on(host, spec, models) for host in options.hosts}
    server = start.start_server(home, request, command, placements, mounts)
    stopwatch.lap("containers")
    console.say(f"Starting {server.name} on {', '.join(map(str, options.hosts))}. Its log follows.")
    key = command.keys[0] if command.keys else ""
    try:
        answer = readiness.wait_until_ready(
            server, key, int(flags.timeout), stopwatch, must_answer=flags.probe
        )
    except KeyboardInterrupt:
        console.say(f"It goes on starting. To end it, use `models.stop {server.name}`.")
        raise
    name = answer.name or spec.model
    return StartedServer(server, command, name, answer.route, dict(stopwatch.seconds))


def download(
    home: Home, spec: ModelSpec, hosts: Sequence[Host], engine: str, image: str | None = None
) -> list[Distributed]:
    """Download a model here, and copy it to the hosts."""

    def prepare(host: Host) -> Node:
        node = inspect_node(host, engine=engine)
        return_to_owner(node, image)
        return node

    # The download goes into this machine's cache, so that is prepared even if it is no node.
    with_this_machine = hosts if any(host.is_local for host in hosts) else [*hosts, LOCALHOST]
    return distribute(home, spec, do_each(prepare, with_this_machine)[: len(hosts)])


def _require_enough_gpus(spec: ModelSpec, nodes: Sequence[Node]) -> None:
    needed, present = vllm_flags.gpus_needed(spec.flags), sum(len(n.gpus) or 1 for n in nodes)
    if needed > present:
        message = f"its parallel sizes need {needed} GPUs, and there are {present}"
        raise BadInput(message, "Name more nodes with --hosts.")


def _prepare_caches(
    placements: Sequence[Placement],
    options: LaunchOptions,
    command: ServerCommand,
    missing: Sequence[str],
) -> None:
    """Compile on the head the modules that no node has, and bring each node what it lacks."""
    if missing:
        listings = do_each(share.cached_files, placements)
        libraries = {PurePosixPath(name).name for listing in listings for name in listing}
        if absent := [name for name in missing if f"{name}.so" not in libraries]:
            precompile.compile_modules(placements[0], options, command.env, absent)
    share.share_caches(placements)


def _free_page_cache(node: Node, models: Sequence[Distributed]) -> None:
    """Drop the weights that we have just read or written. The GPU needs that same memory."""
    paths = [path for model in models if model.copies for path in model.copies[node.host].paths]
    remote.call(node.host, remote.AGENT, "free_pages", paths=paths)
