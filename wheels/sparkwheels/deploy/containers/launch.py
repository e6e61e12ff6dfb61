"""Work out the engine's `run` command for each node."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.deploy.network import Link, find_links, ring_order
from sparkwheels.engines.commands import ContainerSpec, Limits, Mount
from sparkwheels.util import console, urls
from sparkwheels.util.errors import BadInput, Failure

MODELS = "/root/.cache/huggingface"
OPEN_FILES = 1 << 20  # Engines may start a container with 1,024, which large models exceed.
LOG_BYTES = 32_000_000  # What the engine keeps of a container's output.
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
    volumes: tuple[Mount, ...]
    master_port: int | None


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
    spec: ContainerSpec

    @property
    def argv(self) -> list[str]:
        return self.node.client.run_command(self.spec)

    @property
    def host(self) -> Host:
        return self.node.host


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
            (secrets if urls.is_secret(name, value) else variables)[name] = value
    mounts = tuple(_parse_volume(volume, hosts) for volume in volumes)
    interfaces = tuple(interface.replace(",", " ").split())
    control = "" if interfaces else host_list.control_interface
    port = host_list.master_port
    return LaunchOptions(hosts, engine, interfaces, control, variables, secrets, mounts, port)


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
    placement: Placement, options: LaunchOptions, spec: ContainerSpec
) -> ContainerPlan:
    """Add a node's devices, network and caches to a container, and then the user's options."""
    node, link = placement.node, placement.link
    caches = {"HF_HOME": MODELS, **jit_volumes.VARIABLES}
    env = {**caches, **(link.variables() if link else {}), **spec.env, **options.env}
    # Only the user's own variables may enter the environment of the engine's client.
    hidden = {name: value for name, value in options.env.items() if urls.is_secret(name, value)}
    rdma = link is not None and _has_rdma(node, link)
    open_files = node.open_files if 0 < node.open_files < OPEN_FILES else OPEN_FILES
    # A rootless engine cannot raise a limit: the user's own applies.
    lock_memory = rdma and not node.working_engine().rootless
    complete = replace(
        spec,
        mounts=[*jit_volumes.mounts(placement.image), *spec.mounts, *options.volumes],
        env=env,
        secrets={**hidden, **options.secrets, **spec.secrets},
        network=True,
        host_ipc=True,
        gpu=_has_gpu(node),
        rdma=rdma,
        limits=Limits(open_files, node.processes, lock_memory),
        log_bytes=LOG_BYTES,
    )
    return ContainerPlan(node, complete)


def _choose_links(nodes: Sequence[Node], reference: str, options: LaunchOptions) -> list[Link]:
    links = find_links(nodes, options.interfaces, options.control_interface)
    if links[0].ring_size:
        try:
            nodes[0].client.run(ContainerSpec(reference, ["sh", "-c", NCCL_KNOWS_RINGS]))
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


def _parse_volume(text: str, hosts: Sequence[Host]) -> Mount:
    source, _, rest = text.partition(":")
    inside, _, mode = rest.partition(":")
    if source.startswith((".", "~")) and all(host.is_local for host in hosts):
        source = str(Path(source).expanduser().resolve())
    if not re.match(r"[/\w]", source) or not inside.startswith("/"):
        raise BadInput(
            f"--volume {text!r} is not SOURCE:DESTINATION", "Use absolute paths: /data:/models"
        )
    return Mount(source, inside, mode or "rw")


def cache_mounts(node: Node) -> list[Mount]:
    """Return the mounts that give a container a node's whole Hugging Face cache, writable."""
    mounts = [Mount(node.models.home, MODELS, "rw")]
    if node.models.hub != f"{node.models.home}/hub":
        mounts.append(Mount(node.models.hub, f"{MODELS}/hub", "rw"))
    return mounts


def _has_gpu(node: Node) -> bool:
    if node.gpu_complaint:
        raise Failure(f"{node.host}: {node.gpu_complaint}", "Run `sparkwheels doctor` for advice.")
    if not node.gpus:
        console.warn(f"{node.host} has no NVIDIA GPU, so its container gets none")
    return bool(node.gpus)


def _has_rdma(node: Node, link: Link) -> bool:
    has_rdma = bool(link.rdma and node.rdma_devices)
    if not has_rdma:
        console.warn(f"{node.host} has no RDMA on {link.interface.name}, so NCCL will use TCP")
    elif link.idle:
        idle = f"half of the fast port of {node.host} is idle ({', '.join(link.idle)})"
        console.warn(f"{idle}; `sparkwheels doctor --hosts A,B` says how to use it")
    return has_rdma
