"""Copy a folder of large files to a node over SSH. Only the bytes that it lacks are sent."""

from dataclasses import dataclass, field
from pathlib import Path

from sparkwheels.deploy.hosts import fast_link, pipes, remote
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.shipping import file_store
from sparkwheels.engines.commands import Mount
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, about
from sparkwheels.util.script_call import ScriptCall

FILE_STORE = Path(file_store.__file__)


@dataclass(frozen=True)
class FileSet:
    """Files under one folder, by their relative names."""

    label: str
    root: Path
    files: dict[str, tuple[int, str]]  # Each one's size and hash.
    links: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # Small files, written last.

    def bytes_left(self, missing: dict[str, int]) -> int:
        """Count the bytes still to come. `missing` has those of each file that have arrived."""
        return sum(self.files[name][0] - arrived for name, arrived in missing.items())


@dataclass(frozen=True)
class NodeCopy:
    """One node's copy of a repository or folder."""

    mounts: list[Mount]  # What a container needs to read it.
    paths: list[str]  # Of its files, on the node.
    sent: int  # The bytes that the node lacked.


def missing_on(node: Node, files: FileSet, root: str, record: str) -> dict[str, int]:
    """Return the files that a node lacks under `root`. `record` is where it remembers hashes."""
    arguments = {"root": root, "files": files.files, "record": record}
    missing: dict[str, int] = remote.call(node.host, FILE_STORE, "missing", None, **arguments)
    return missing


def copy_files(node: Node, files: FileSet, root: str, record: str) -> int:
    """Make `root` in a node's model cache hold the files, and return how many bytes were sent."""
    sent = 0
    with about(f"copying {files.label} to {node.host}"):
        missing = missing_on(node, files, root, record)
        require_space(files.bytes_left(missing), node.models.free, node.models.hub)
        if missing:
            node = fast_link.for_copying(node)
            try:
                sent = _send(node, files, missing, root, record)
            except Failure:
                if not any(missing.values()):
                    raise
                # The part that an earlier copy left may be damaged. The node has now deleted it.
                sent = _send(node, files, missing_on(node, files, root, record), root, record)
        remote.call(node.host, FILE_STORE, "link", root=root, links=files.links, texts=files.texts)
    return sent


def require_space(needed: int, free: int, folder: str) -> None:
    if needed > free:
        raise Failure(
            f"it needs {console.size(needed)} more in {folder}, with {console.size(free)} free",
            "Free some space, or point HF_HOME at a larger disk.",
        )


def _send(node: Node, files: FileSet, missing: dict[str, int], root: str, record: str) -> int:
    wanted = [(name, *files.files[name], arrived) for name, arrived in missing.items()]
    call = ScriptCall(FILE_STORE, "receive", {"root": root, "files": wanted, "record": record})
    total = files.bytes_left(missing)
    with (
        console.progress(f"{node.host}: sending {files.label}", "bytes") as report,
        pipes.uploading(remote.python_command(node.host), report) as upload,
    ):
        upload.write(call.line.encode())
        upload.expect(total)
        for name, arrived in missing.items():
            with (files.root / name).open("rb") as file:
                file.seek(arrived)
                while upload.is_open and (chunk := file.read(file_store.CHUNK_BYTES)):
                    upload.write(chunk)
        upload.finish()
    return total
