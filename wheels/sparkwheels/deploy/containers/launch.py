"""Work out the engine's `run` command for each node."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.deploy.network import Link, find_links, ring_order
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure

MODELS = "/root/.cache/huggingface"
OPEN_FILES = 1 << 20  # Engines may start a container with 1,024, which large models exceed.
SECRET_NAME = r"(?i).*(TOKEN|KEY|SECRET|PASSWORD)"
# Exits with 0 if the first NCCL that it finds has the setting that a ring needs.
NCCL_KNOWS_RINGS = (
    "for file in /opt/venv/lib/*/site-packages/nvidia/nccl/lib/libnccl.so.2"
    " /usr/local/lib/*/dist-packages/nvidia/nccl/lib/libnccl.so.2 /usr/lib/*/libnccl.so.2;"
    " do [ -e $file ] && exec grep -q IB_SUBNET_AWARE_ROUTING $file; done; exit 1"
)


@dataclass(frozen=True)
class LaunchOptions:
    """Where containers are to run, and what the user adds to each."""

    hosts: tuple[Host, ...]
    engine: str
    interfaces: tuple[str, ...]
    control_interface: str
    env: Mapping[str, str]
    secrets: Mapping[str, str]  # Variables that must stay off command lines.
    volumes: tuple[str, ...]


@dataclass(frozen=True)
class Placement:
    """A node that has the image, and its link to the other nodes, if there are any."""

    node: Node
    reference: str
    image: StoredImage
    link: Link | None


@dataclass(frozen=True)
class ContainerPlan:
    node: Node
    name: str
    reference: str
    argv: tuple[str, ...]
    env: dict[str, str]  # For the engine's client, which passes them on by name.

    @property
    def host(self) -> Host:
        return self.node.host

    @property
    def directories(self) -> list[str]:
        """The folders to make before the container starts, so that they belong to the user."""
        cache = self.node.models
        return [f"{cache.home}/modules", f"{cache.hub}/.locks"]


def parse_options(
    host_list: HostList,
    engine: str = "auto",
    env: Sequence[str] = (),
    volumes: Sequence[str] = (),
    interface: str = "",
) -> LaunchOptions:
    """Check the values of --env, --volume and --interface, which override those of a .env."""
    hosts = host_list.hosts
    variables, secrets = _parse_variables(env)
    for name, value in host_list.env.items():
        if name not in variables and name not in secrets:
            (secrets if re.fullmatch(SECRET_NAME, name) else variables)[name] = value
    mounts = tuple(_parse_volume(volume, hosts) for volume in volumes)
    interfaces = tuple(interface.replace(",", " ").split())
    control = "" if interfaces else host_list.control_interface
    return LaunchOptions(hosts, engine, interfaces, control, variables, secrets, mounts)


def place(reference: str, options: LaunchOptions) -> list[Placement]:
    """Inspect the hosts, and refuse them unless all have the same image."""

    def inspect(host: Host) -> tuple[Node, StoredImage]:
        node = inspect_node(host, reference, options.engine)
        node.working_engine()
        if node.image is None:
            task = "image.build" if host.is_local else "image.ship"
            raise Failure(f"{host} has no image {reference}", f"Run `sparkwheels {task}`.")
        return node, node.image

    found = do_each(inspect, options.hosts)
    if len({image.content for _, image in found}) > 1:
        lines = "".join(f"\n  {node.host}: {image}" for node, image in found)
        raise Failure(
            f"{reference} is not the same on every node:{lines}",
            "Run `sparkwheels image.ship` to make it so.",
        )
    nodes = [node for node, _ in found]
    links = _choose_links(nodes, reference, options) if len(nodes) > 1 else [None]
    return [
        Placement(node, reference, image, link)
        for (node, image), link in zip(found, links, strict=True)
    ]


def plan_container(
    placement: Placement,
    options: LaunchOptions,
    name: str,
    command: Sequence[str],
    env: Mapping[str, str],
    run_flags: Sequence[str],
) -> ContainerPlan:
    """Plan one node's container. The user's variables override `env`, which overrides our own."""
    node, link = placement.node, placement.link
    mounts = _model_mounts(node) | jit_volumes.volumes(placement.image)
    variables = {"HF_HOME": MODELS, **jit_volumes.VARIABLES, **(link.variables() if link else {})}
    variables |= {**env, **options.env}
    argv = (
        *(node.working_engine().program, "run", *run_flags, f"--name={name}", "--pull=never"),
        *("--network=host", "--ipc=host", *_limit_flags(node)),
        *_gpu_flags(node),
        *(_rdma_flags(node, link) if link else ()),
        *(f"--volume={source}:{inside}" for inside, source in mounts.items()),
        *(f"--volume={volume}" for volume in options.volumes),
        *(f"--env={key}={value}" for key, value in variables.items() if key not in options.secrets),
        *(f"--env={key}" for key in options.secrets),
        placement.reference,
        *command,
    )
    return ContainerPlan(node, name, placement.reference, argv, dict(options.secrets))


def _choose_links(nodes: Sequence[Node], reference: str, options: LaunchOptions) -> list[Link]:
    links = find_links(nodes, options.interfaces, options.control_interface)
    if links[0].ring_size:
        run = ("run", "--rm", "--pull=never", "--network=none", "--entrypoint=", reference)
        try:
            nodes[0].run_engine(*run, "sh", "-c", NCCL_KNOWS_RINGS)
        except Failure:
            console.warn(
                "the nodes are cabled in a ring, which this image's NCCL cannot use; "
                "`[image] replace` gives it a newer one"
            )
            return [Link(link.interface, ()) for link in links]
    elif not links[0].rdma and (order := ring_order(nodes)) and order != list(nodes):
        names = ",".join(node.host.name for node in order)
        console.warn(f"the nodes are cabled in a ring; to use it, name them as --hosts {names}")
    return links


def _limit_flags(node: Node) -> list[str]:
    limits = {"nofile": node.open_files if 0 < node.open_files < OPEN_FILES else OPEN_FILES}
    # Given one limit, Podman ignores its configured ones, and asks for more than it may get.
    if node.working_engine().store == "podman":
        limits["nproc"] = node.processes
    return [f"--ulimit={name}={limit}:{limit}" for name, limit in limits.items()]


def _parse_variables(given: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the variables given as NAME=VALUE, and those given as NAME with their values here."""
    explicit, by_name = {}, {}
    for text in given:
        name, equals, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(f"--env: {name!r} is not a variable's name", "Write NAME or NAME=VALUE.")
        if equals:
            explicit[name] = value
        elif name in os.environ:
            by_name[name] = os.environ[name]
        else:
            raise BadInput(
                f"--env {name}: it is not set here", f"Export it, or write {name}=VALUE."
            )
    return explicit, by_name


def _parse_volume(text: str, hosts: Sequence[Host]) -> str:
    source, _, inside = text.partition(":")
    if source.startswith((".", "~")) and all(host.is_local for host in hosts):
        source = str(Path(source).expanduser().resolve())
    if not re.match(r"[/\w]", source) or not inside.startswith("/"):
        raise BadInput(
            f"--volume {text!r} is not SOURCE:DESTINATION", "Use absolute paths: /data:/models"
        )
    return f"{source}:{inside}"


def _model_mounts(node: Node) -> dict[str, str]:
    mounts = {MODELS: node.models.home}
    if node.models.hub != f"{node.models.home}/hub":
        mounts[f"{MODELS}/hub"] = node.models.hub
    return mounts


def _gpu_flags(node: Node) -> tuple[str, ...]:
    if node.gpu_complaint:
        raise Failure(f"{node.host}: {node.gpu_complaint}", "Run `sparkwheels doctor` for advice.")
    if not node.gpus:
        console.warn(f"{node.host} has no NVIDIA GPU, so its container gets none")
        return ()
    if node.working_engine().store == "podman":
        return ("--device=nvidia.com/gpu=all", "--security-opt=label=disable")
    return ("--gpus=all",)


def _rdma_flags(node: Node, link: Link) -> tuple[str, ...]:
    if not (link.rdma and node.rdma_devices):
        console.warn(f"{node.host} has no RDMA on {link.interface.name}, so NCCL will use TCP")
        return ()
    # A rootless engine cannot raise a limit: the user's own applies.
    memlock = () if node.working_engine().rootless else ("--ulimit=memlock=-1:-1",)
    return ("--device=/dev/infiniband", "--cap-add=IPC_LOCK", *memlock)
