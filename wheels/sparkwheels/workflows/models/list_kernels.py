"""List the names of FlashInfer's modules, and say which a release holds."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase

from sparkwheels.core.release import Release
from sparkwheels.recipes.flashinfer import jit_cache
from sparkwheels.recipes.flashinfer.sets import SETS
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.workflows.models.check_model import release_sandbox
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class ListedModule:
    name: str
    cached: bool
    sets: list[str]


def list_kernels(project: Project, release: Release) -> list[ListedModule]:
    """Return the modules on FlashInfer's own list, in our sets, and in the release."""
    if not any(wheel.name == "flashinfer-python" for wheel in release.wheels):
        raise BadInput(
            f"profile {release.profile} has no FlashInfer", "Name another with --profile."
        )
    kept = project.home.cache / "checks" / f"modules-{release.id}.json"
    if not kept.exists():
        files.write_text(kept, json.dumps(_ask_flashinfer(project, release)))
    listed, cached = json.loads(kept.read_bytes())
    return [
        ListedModule(name, name in cached, _sets_of(name, name in listed))
        for name in sorted({*listed, *cached, *SETS["@serving"]})
    ]


def _sets_of(name: str, is_listed: bool) -> list[str]:
    """Return the sets that include a module. A glob matches only names on FlashInfer's list."""
    return [
        label
        for label, words in SETS.items()
        if name in words or (is_listed and any(fnmatchcase(name, word) for word in words))
    ]


def _ask_flashinfer(project: Project, release: Release) -> tuple[list[str], list[str]]:
    with release_sandbox(project, release, "modules") as sandbox:
        env = {"FLASHINFER_CUDA_ARCH_LIST": " ".join(release.arch), "FLASHINFER_NO_DOWNLOAD": "1"}
        program, choose_none = sandbox.script(jit_cache.LISTING), json.dumps([[], []])
        sandbox.adding(env).run("Listing modules", "python", program, sandbox.path(), choose_none)
        listed = json.loads((sandbox.root / "modules.json").read_bytes())["all"]
        held = f"lib/python*/site-packages/{jit_cache.PACKAGE}/jit_cache/*"
        return listed, [path.name for path in sandbox.readable["env"].glob(held)]
