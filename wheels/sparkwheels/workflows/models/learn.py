"""Add to a profile the FlashInfer modules that its servers had to compile."""

import json
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.nodes import inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.explain import log
from sparkwheels.image import naming
from sparkwheels.recipes.flashinfer.jit_cache import JitCache
from sparkwheels.recipes.flashinfer.sets import expand
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.pins.edit_profile import ProfileEdit
from sparkwheels.workflows.project import Project

MODULE_NAME = re.compile(r"\w+", re.ASCII)
LOGGED = re.compile(r"Building JIT module (\w+);", re.ASCII)


def modules_in_file(path: Path) -> set[str]:
    try:
        with path.open("rb") as stream:  # A server's log can be larger than memory.
            return compiled_modules(
                line for block in log.blocks(stream) for line in block.text.splitlines()
            )
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}", "Give a server's log to --log.") from None


def modules_on_hosts(project: Project, hosts: Sequence[Host], release_id: str) -> set[str]:
    """Return the modules that the release's containers compiled on these hosts."""
    reference = naming.tag(project.name, release_id)

    def read(host: Host) -> str:
        node = inspect_node(host, reference, project.engine_choice)
        node.working_engine()
        if node.image is None:
            hint = "Serve a model there first, or give a server's log with --log."
            raise Failure(f"{host} has no image {reference}", hint)
        return jit_volumes.read_build_logs(node, node.image)

    return compiled_modules("\n".join(do_each(read, hosts)).splitlines())


def compiled_modules(lines: Iterable[str]) -> set[str]:
    """Return the modules named in FlashInfer's build log, or in a server's output."""
    names = set()
    for line in lines:
        if match := LOGGED.search(line):
            names.add(match[1])
        elif '"toolchain": "nvcc"' in line:  # No jit-cache can hold the other toolchains' kernels.
            try:
                names.add(str(json.loads(line)["name"]))
            except (ValueError, KeyError, TypeError):
                continue  # A line that was cut short, by a server that was killed.
    return {name for name in names if MODULE_NAME.fullmatch(name)}


def learn(project: Project, modules: set[str], dry_run: bool) -> list[str]:
    """Add the modules that the profile does not yet name, and return them."""
    components = project.profile.components.items()
    caches = [(name, recipe) for name, recipe in components if isinstance(recipe, JitCache)]
    if not caches:
        raise BadInput(f"{project.file} has no flashinfer-jit-cache", "Extend quick or spark.")
    component, cache = caches[0]
    named = {*cache.wanted(), *project.stored_lock().model_modules()}
    unwanted = expand(cache.without)
    new = sorted(m for m in modules - named if not any(fnmatchcase(m, glob) for glob in unwanted))
    if new and not dry_run:
        with ProfileEdit.start(project).extend_list(component, "learned", new).saving():
            pass  # Nothing to lock: the lock does not depend on learned modules.
    return new
