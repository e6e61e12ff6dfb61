"""What goes into each layer of a runtime image, from the slowest to change to the quickest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sparkwheels import console, environments, recipes, sources
from sparkwheels.errors import Unreachable
from sparkwheels.image import naming
from sparkwheels.inside.furnish import CUDA_HOME, VENV
from sparkwheels.lock.model import Lock
from sparkwheels.pins import PackageFile, UrlPin
from sparkwheels.project import Project
from sparkwheels.release import METAPACKAGE, Release, Wheel

RELEASE_FILE = "/etc/sparkwheels/release.json"


@dataclass(frozen=True)
class Order:
    label: str
    wheels: Sequence[PackageFile | Wheel] = ()  # From the index, by hash.
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    steps: Mapping[str, object] = field(default_factory=dict)  # For inside/furnish.py.
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


def dependencies(project: Project, lock: Lock, release: Release) -> Order:
    profile = project.profile
    replaced = {pin.name for pin in lock.image.packages}
    wheels = environments.wheels_for(project, release.dependencies)
    return Order(
        "Installing the dependencies",
        [
            *(wheel for wheel in wheels if wheel.name not in replaced),
            *environments.wheels_for(project, lock.image.packages),
        ],
        {"/usr/local/bin/uv": environments.uv_binary(project)},
        {
            "inherit": release.images_only,
            "uninstall": profile.base.remove,
            "toolkit": _has_nvcc(release),
        },
    )


def libraries(project: Project, release: Release) -> Order:
    steady = [w for w in release.wheels if not recipes.find(w.recipe).changes_often]
    return Order(f"Installing {_names(steady)}", steady, files=_downloads(project))


def top(project: Project, release: Release, path: str, present: Sequence[str]) -> Order:
    """`path` is the base's PATH, and `present` has the downloads that could be had."""
    lively = [w for w in release.wheels if recipes.find(w.recipe).changes_often]
    toolkit = cuda_home(project, release)
    env = {"PATH": ":".join(filter(None, [f"{VENV}/bin", toolkit and f"{toolkit}/bin", path]))}
    env |= {"VIRTUAL_ENV": str(VENV)} | ({"CUDA_HOME": toolkit} if toolkit else {})
    # A variable must not send its reader to a folder of files that were left out.
    missing = {str(PurePosixPath(p).parent) for p in project.profile.image.files.keys() - present}
    env |= {key: value for key, value in project.profile.image.env.items() if value not in missing}
    labels = {
        naming.RELEASE_LABEL: release.id,
        naming.PROFILE_LABEL: release.profile,
        naming.DRIVER_LABEL: str(release.driver),
        naming.PINS_LABEL: " ".join(f"{w.name}=={w.version}" for w in release.wheels),
    }
    return Order(
        f"Installing {_names(lively)}",
        lively,
        files={RELEASE_FILE: release.model_dump_json(indent=2).encode()},
        steps={"unhashed": [METAPACKAGE]},
        env=env,
        labels=labels,
    )


def cuda_home(project: Project, release: Release) -> str:
    return project.profile.base.cuda_home or (str(CUDA_HOME) if _has_nvcc(release) else "")


def _has_nvcc(release: Release) -> bool:
    return any(pin.name == environments.NVCC for pin in release.dependencies)


def _names(wheels: Sequence[Wheel]) -> str:
    return ", ".join(wheel.component for wheel in wheels) or "files"


def _downloads(project: Project) -> dict[str, Path | bytes]:
    found: dict[str, Path | bytes] = {}
    for place, download in project.profile.image.files.items():
        try:
            found[place] = project.vault.file(
                UrlPin(url=sources.public(download.url), sha256=download.sha256)
            )
        except Unreachable as failure:
            console.warn(f"the image will lack {place}: {failure.message}")
    return found
