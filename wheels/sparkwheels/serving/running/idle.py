"""Tell whether the nodes' GPUs are free for a build or a measurement."""

from collections.abc import Sequence

from sparkwheels.deploy.hosts import remote
from sparkwheels.deploy.hosts.nodes import INSPECT_HOST, Node
from sparkwheels.serving.running.clashes import running_servers
from sparkwheels.util.errors import Failure

IDLE_MEBIBYTES = 1024  # A remote desktop or a browser holds less than this, and a model more.


class GpuBusy(Failure):
    """Someone else's work is on a GPU that we need."""


def require_idle_gpus(nodes: Sequence[Node]) -> None:
    """Fail if a model server, or any other large program, uses a GPU of one of the nodes."""
    busy = [
        f"the GPU of {node.host} is busy with {', '.join(users)}"
        for node, users in zip(nodes, remote.do_each(_gpu_users, nodes), strict=True)
        if users
    ]
    if busy:
        raise GpuBusy("\n".join(busy), "Stop that, or try again later.")


def _gpu_users(node: Node) -> list[str]:
    # Look for our servers first: one that is still starting holds nothing on the GPU yet.
    if servers := running_servers(node):
        return [f"the server {name}" for name in servers]
    query = "--query-compute-apps=pid,used_memory,process_name"
    rows, complaint = remote.call(node.host, INSPECT_HOST, "nvidia_smi", query=query)
    if complaint:
        raise Failure(f"{node.host}: {complaint}", "Run `sparkwheels doctor` for advice.")
    return [
        f"{name} (process {pid})"
        for pid, used, name, *_ in rows
        if not used.isdecimal() or int(used) >= IDLE_MEBIBYTES
    ]
