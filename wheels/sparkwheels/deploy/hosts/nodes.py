"""What a host has: its container engine, GPUs, memory, network and model cache."""

from ipaddress import IPv4Interface
from typing import Literal

from sparkwheels import engines
from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.engines.commands import ENGINES, EngineClient
from sparkwheels.scripts import SCRIPTS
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
    twins: tuple[str, ...] = ()  # The same port's other RDMA devices.

    def __str__(self) -> str:
        return f"{self.name} {self.address}"


class ModelCache(Frozen):
    home: str
    hub: str
    free: int
    unfinished: tuple[str, ...]


class LinuxKernel(Frozen):
    release: str
    cma_total: int  # The contiguous memory allocator's, in bytes.
    cma_free: int
    kho_is_off: bool  # Kexec handover.


class Node(Frozen):
    host: Host
    cpu: str
    engine: NodeEngine | None
    engine_complaints: tuple[str, ...]
    image: StoredImage | None = None  # The one that `inspect_node` was asked about.
    gpus: tuple[Gpu, ...]
    gpu_complaint: str
    memory: HostMemory
    interfaces: tuple[Interface, ...]
    rdma_devices: bool
    open_files: int  # This user's hard limits.
    processes: int
    models: ModelCache
    ssh_address: str = ""  # The address on which SSH reached it.
    kernel: LinuxKernel | None = None

    def working_engine(self) -> NodeEngine:
        if self.engine is None:
            reasons = "; ".join(self.engine_complaints) or "none is installed"
            raise Failure(
                f"{self.host} has no container engine that answers ({reasons})",
                "Install and start Docker or Podman. For Docker, run "
                "`sudo usermod -aG docker $USER`, and log in again.",
            )
        return self.engine

    @property
    def client(self) -> EngineClient:
        """This node's engine, as reached from here."""
        engine = self.working_engine()
        return remote.engine_client(self.host, engine.program, engine.store)

    def images(self) -> list[StoredImage]:
        found = self.client.images(intermediate=True)
        return [StoredImage.from_inspection(inspection, self.client.store) for inspection in found]

    def find_image(self, reference: str) -> StoredImage | None:
        found = self.client.inspect_image(reference)
        return StoredImage.from_inspection(found, self.client.store) if found else None


def inspect_node(host: Host, reference: str | None = None, engine: str = "auto") -> Node:
    """Describe a host. `engine` is the choice for this machine: others use what they have."""
    allowed = engines.check_choice(engine)
    if allowed == ("host",):
        raise BadInput("'host' is not a container engine", "Choose from: auto, docker, podman.")
    clients = [EngineClient(name) for name in ENGINES if name in allowed or not host.is_local]
    commands = {each.program: [each.version_command(), each.info_command()] for each in clients}
    node = Node(host=host, **remote.call(host, INSPECT_HOST, "describe", engines=commands))
    if reference and node.engine:
        return node.model_copy(update={"image": node.find_image(reference)})
    return node
