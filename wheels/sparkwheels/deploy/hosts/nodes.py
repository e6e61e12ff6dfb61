"""What a host has: its container engine, GPUs, memory, network and model cache."""

from ipaddress import IPv4Interface
from typing import Literal

from sparkwheels import engines
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.scripts import SCRIPTS
from sparkwheels.scripts.inspect_host import ENGINES
from sparkwheels.util import process
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.frozen import Frozen

INSPECT_HOST = SCRIPTS / "inspect_host.py"


class NodeEngine(Frozen):
    program: str
    version: str
    store: Literal["classic", "containerd", "podman"]
    rootless: bool
    passes_gpus: bool
    root: str
    free: int


class Gpu(Frozen):
    name: str
    driver: str
    capability: str


class MemoryHolder(Frozen):
    pid: int
    name: str
    size: int


class HostMemory(Frozen):
    total: int
    available: int
    holders: tuple[MemoryHolder, ...]


class Interface(Frozen):
    name: str
    address: IPv4Interface
    speed: int  # Mb/s, or 0 if unknown.
    rdma: tuple[str, ...]
    mtu: int = 0

    def __str__(self) -> str:
        return f"{self.name} {self.address}"


class ModelCache(Frozen):
    home: str
    hub: str
    free: int
    unfinished: tuple[str, ...]


class Node(Frozen):
    host: Host
    cpu: str
    engine: NodeEngine | None
    engine_complaints: tuple[str, ...]
    image: StoredImage | None  # The one that `inspect_node` was asked about.
    gpus: tuple[Gpu, ...]
    gpu_complaint: str
    memory: HostMemory
    interfaces: tuple[Interface, ...]
    rdma_devices: bool
    open_files: int  # This user's hard limits.
    processes: int
    models: ModelCache

    def working_engine(self) -> NodeEngine:
        if self.engine is None:
            reasons = "; ".join(self.engine_complaints) or "none is installed"
            raise Failure(
                f"{self.host} has no container engine that answers ({reasons})",
                "Install and start Docker or Podman. For Docker, join the group `docker`.",
            )
        return self.engine

    def command(self, *words: str) -> list[str]:
        """Return the command that gives `words` to this node's engine."""
        return self.host.command([self.working_engine().program, *words])

    def run_engine(self, *words: str) -> str:
        """Give `words` to this node's engine, and return its output."""
        try:
            return process.run(self.command(*words), timeout=remote.ANSWER_SECONDS)
        except process.CommandFailed as error:
            raise Failure(f"`{words[0]}` failed: {error.output.strip()}") from error

    def images(self, reference: str | None = None) -> list[StoredImage]:
        engine = self.working_engine()
        found = remote.call(
            self.host, INSPECT_HOST, "images", program=engine.program, reference=reference
        )
        return [StoredImage.from_inspection(inspection, engine.store) for inspection in found]


def inspect_node(host: Host, reference: str | None = None, engine: str = "auto") -> Node:
    """Describe a host. `engine` is the choice for this machine: others use what they have."""
    allowed = engines.check_choice(engine)
    if allowed == ("host",):
        raise BadInput("'host' is not a container engine", "Choose from: auto, docker, podman.")
    programs = [name for name in ENGINES if name in allowed or not host.is_local]
    fields = remote.call(host, INSPECT_HOST, "describe", programs=programs, reference=reference)
    if fields["image"]:
        fields["image"] = StoredImage.from_inspection(fields["image"], fields["engine"]["store"])
    return Node(host=host, **fields)
