"""Bring each node of a cluster what the others have already compiled."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.containers.launch import Placement
from sparkwheels.deploy.hosts import pipes, remote
from sparkwheels.deploy.hosts.fast_link import for_copying
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.script_call import ScriptCall, loader

CACHE_FILES = SCRIPTS / "cache_files.py"


def cached_files(placement: Placement) -> set[str]:
    """Return the names of the files in the caches that the node has for this image."""
    return set(_call("listing").run(_command(placement), remote.ANSWER_SECONDS))


def share_caches(placements: Sequence[Placement]) -> None:
    """Copy to each node the files that it lacks. No file is replaced, since it may be in use."""
    if len(placements) < 2:
        return
    try:
        nodes = list(zip(placements, remote.do_each(cached_files, placements), strict=True))
        for target, has in nodes:
            for source, offers in nodes:
                # Kernels are valid only for one kind of GPU, and some for only one driver.
                if source.node.gpus == target.node.gpus and (lacking := offers - has):
                    _copy(source, target, sorted(lacking))
                    has |= lacking
    except Failure as failure:
        console.warn(f"each node will compile for itself, because {failure.message}")


def _copy(source: Placement, target: Placement, names: list[str]) -> None:
    source, target = (replace(each, node=for_copying(each.node)) for each in (source, target))
    label = f"{target.node.host}: copying {len(names)} compiled files from {source.node.host}"
    with (
        console.progress(label, "bytes") as report,
        pipes.saving(_command(source), _call("pack", names=names).line) as packed,
        pipes.uploading(_command(target), report) as upload,
    ):
        upload.write(_call("unpack").line.encode())
        shutil.copyfileobj(packed, upload)
        upload.finish()


def _call(function: str, **arguments: object) -> ScriptCall:
    return ScriptCall(CACHE_FILES, function, {"root": jit_volumes.ROOT, **arguments})


def _command(placement: Placement) -> list[str]:
    """Return the command that carries out a call in a container that has the node's caches."""
    mounts, node = jit_volumes.mounts(placement.image), placement.node
    argv = loader("python3", "-I")
    spec = ContainerSpec(placement.reference, argv, mounts=mounts, stdin=True, log_bytes=0)
    return node.host.command(node.client.run_command(spec))
