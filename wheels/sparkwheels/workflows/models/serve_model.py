"""Take a model from its name to a server that gives tokens, on one node or several."""

import os
from collections.abc import Sequence
from dataclasses import replace

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.deploy.caches.model_cache import return_to_owner
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.deploy.hosts.host import LOCALHOST, Host
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.deploy.shipping.ship import ship
from sparkwheels.profile.defaults import default_profile
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.check import Question
from sparkwheels.serving.downloads.distribute import (
    Distributed,
    distribute,
    require_model_directory,
)
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.running import clashes, readiness, start
from sparkwheels.serving.running.servers import Server
from sparkwheels.serving.running.start import ServeRequest
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, raise_all
from sparkwheels.workflows.models.check_model import check_model
from sparkwheels.workflows.models.server_image import release_image, with_mods
from sparkwheels.workflows.project import Project


def serve_model(home: Home, request: ServeRequest) -> tuple[Server, str]:
    """Start a server and wait for its first token. Return it, and the model's name in its API."""
    request = replace(request, options=_with_hub_token(request.options))
    spec, options, flags, claim = request.spec, request.options, request.flags, request.claim
    _require_inputs(spec)
    start.refuse_if_running(home, claim.name)
    nodes = do_each(lambda host: inspect_node(host, engine=options.engine), options.hosts)
    _require_gpus(spec, nodes)
    clashes.refuse_clashes(claim, nodes)

    image = flags.tag
    if not image:
        project = Project.open(spec.profile or default_profile(), options.engine)
        release = index.find_release(home, project.name, project.cpu, flags.release)
        if flags.check:
            _check(project, release, spec)
        image = release_image(project, release)
    image = with_mods(home, spec, image, options.engine)
    _ship(image, options)
    models = download(home, spec, options.hosts, options.engine, image)

    volumes = {
        host.name: [volume for model in models for volume in model.volumes.get(host.name, ())]
        for host in options.hosts
    }
    server = start.start_server(home, request, image, volumes)
    hosts = ", ".join(host.name for host in options.hosts)
    console.say(f"Starting {server.name} on {hosts}. Its log follows, until it gives a token.")
    try:
        return server, readiness.wait_for_token(server, _api_key(spec, options), int(flags.timeout))
    except KeyboardInterrupt:
        console.say(f"It goes on starting. To end it, use `models.stop {server.name}`.")
        raise


def download(
    home: Home, spec: ModelSpec, hosts: Sequence[Host], engine: str, image: str | None = None
) -> list[Distributed]:
    """Download a model here, and copy it to the hosts."""

    def prepare(host: Host) -> Node:
        node = inspect_node(host, engine=engine)
        return_to_owner(node, image)
        return node

    with_this_machine = hosts if any(host.is_local for host in hosts) else [*hosts, LOCALHOST]
    return distribute(home, spec, do_each(prepare, with_this_machine)[: len(hosts)])


def _with_hub_token(options: LaunchOptions) -> LaunchOptions:
    """vLLM asks the Hub about its model as it starts, and a gated model needs the token then."""
    if "HF_TOKEN" not in os.environ or "HF_TOKEN" in options.env:
        return options
    return replace(options, secrets={"HF_TOKEN": os.environ["HF_TOKEN"], **options.secrets})


def _require_inputs(spec: ModelSpec) -> None:
    """Refuse a recipe whose mods or model directory are not on this machine."""
    if lost := [mod.name for mod in spec.mods if not mod.folder]:
        raise BadInput(
            f"{spec.name} needs the mods {', '.join(lost)}, which were not found",
            "Clone the recipe's repository and run this there, or name it in models.toml.",
        )
    if spec.directory:
        require_model_directory(spec.directory)


def _require_gpus(spec: ModelSpec, nodes: Sequence[Node]) -> None:
    needed, present = vllm_flags.gpus_needed(spec.flags), sum(len(n.gpus) or 1 for n in nodes)
    if needed > present:
        message = f"its parallel sizes need {needed} GPUs, and there are {present}"
        raise BadInput(message, "Name more nodes with --hosts.")


def _check(project: Project, release: Release, spec: ModelSpec) -> None:
    """Refuse a model that will not start, and say what it will have to compile."""
    skip = "--no-check starts it regardless."
    try:
        verdict = check_model(project, Question.of(spec), release)
        for warning in verdict.warnings:
            console.warn(f"{warning.message} {warning.hint}".strip())
        verdict.raise_problems()
    except Failure as failure:
        failure.hint = f"{failure.hint}\n{skip}" if failure.hint else skip
        raise
    if missing := [kernel for kernel in verdict.kernels if kernel.status == "missing"]:
        wait = console.duration(sum(kernel.wait_seconds or 0 for kernel in missing))
        console.warn(f"{len(missing)} kernels will be compiled at first use, in about {wait}")


def _ship(image: str, options: LaunchOptions) -> None:
    """Copy the image to the other nodes. One that only they have is used as it is."""
    others = [host for host in options.hosts if not host.is_local]
    if others and inspect_node(LOCALHOST, image, options.engine).image:
        deliveries = ship(image, others, options.engine).deliveries
        raise_all([Failure(f"{d.host}: {d.error}", d.hint) for d in deliveries if d.error])


def _api_key(spec: ModelSpec, options: LaunchOptions) -> str | None:
    variables = {**spec.env, **options.env, **options.secrets}
    return vllm_flags.value_of(spec.flags, "--api-key") or variables.get("VLLM_API_KEY")
