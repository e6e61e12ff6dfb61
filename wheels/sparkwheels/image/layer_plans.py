"""What goes into each layer of a runtime image. The least often changed comes first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sparkwheels import recipes, sources
from sparkwheels.core.pins import PackageFile, UrlPin
from sparkwheels.core.release import METAPACKAGE, Release, Wheel
from sparkwheels.image import naming
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.scripts.install_layer import CUDA_HOME, VENV
from sparkwheels.sources import Vault
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Unreachable

RELEASE_FILE = "/etc/sparkwheels/release.json"


@dataclass(frozen=True)
class LayerPlan:
    label: str
    wheels: Sequence[PackageFile | Wheel] = ()  # Ours come from the index, others from the vault.
    files: Mapping[str, Path | bytes] = field(default_factory=dict)
    steps: Mapping[str, object] = field(default_factory=dict)  # For scripts/install_layer.py.
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""


def dependencies(host: BuildHost, lock: Lock, release: Release) -> LayerPlan:
    replaced = {pin.name for pin in lock.image.packages}
    wheels = environments.wheels_for(host, release.dependencies)
    return LayerPlan(
        "Installing the dependencies",
        [
            *(wheel for wheel in wheels if wheel.name not in replaced),
            *environments.wheels_for(host, lock.image.packages),
        ],
        {"/usr/local/bin/uv": environments.uv_binary(host)},
        {
            "inherit": release.images_only,
            "uninstall": host.base.remove,
            "toolkit": _has_nvcc(release),
        },
    )


def libraries(profile: Profile, vault: Vault, release: Release) -> LayerPlan:
    wheels = [w for w in release.wheels if not recipes.find(w.recipe).changes_often]
    return LayerPlan(f"Installing {_names(wheels)}", wheels, files=_downloads(profile, vault))


def top(
    profile: Profile,
    release: Release,
    path: str,
    present: Sequence[str],
    jit_labels: Mapping[str, str],
) -> LayerPlan:
    """Plan the last layer. `path` is the base's PATH, and `present` has the downloaded files."""
    wheels = [w for w in release.wheels if recipes.find(w.recipe).changes_often]
    toolkit = cuda_home(profile, release)
    env = {"PATH": ":".join(filter(None, [f"{VENV}/bin", toolkit and f"{toolkit}/bin", path]))}
    env |= {"VIRTUAL_ENV": str(VENV), "WORKSPACE_DIR": naming.WORKSPACE_DIR}
    env |= {"CUDA_HOME": toolkit} if toolkit else {}
    # Leave out a variable that points to downloads which could not be fetched.
    missing = {str(PurePosixPath(p).parent) for p in profile.image.downloads().keys() - present}
    env |= {key: value for key, value in profile.image.env.items() if value not in missing}
    labels = {
        naming.RELEASE_LABEL: release.id,
        naming.PROFILE_LABEL: release.profile,
        naming.DRIVER_LABEL: str(release.driver),
        naming.PINS_LABEL: " ".join(f"{w.name}=={w.version}" for w in release.wheels),
        **jit_labels,
    }
    return LayerPlan(
        f"Installing {_names(wheels)}",
        wheels,
        files={RELEASE_FILE: release.model_dump_json(indent=2).encode(), **_local_files(profile)},
        steps={"unhashed": [METAPACKAGE]},
        env=env,
        labels=labels,
        workdir=naming.WORKSPACE_DIR,
    )


def cuda_home(profile: Profile, release: Release) -> str:
    return profile.base.cuda_home or (str(CUDA_HOME) if _has_nvcc(release) else "")


def _has_nvcc(release: Release) -> bool:
    return any(pin.name == environments.NVCC for pin in release.dependencies)


def _names(wheels: Sequence[Wheel]) -> str:
    return ", ".join(wheel.component for wheel in wheels) or "files"


def _downloads(profile: Profile, vault: Vault) -> dict[str, Path | bytes]:
    found: dict[str, Path | bytes] = {}
    for place, download in profile.image.downloads().items():
        try:
            found[place] = vault.file(
                UrlPin(url=sources.redact_url(download.url), sha256=download.sha256)
            )
        except Unreachable as failure:
            console.warn(f"the image will lack {place}: {failure.message}")
    return found


def _local_files(profile: Profile) -> dict[str, Path]:
    found = profile.image.local_files()
    for place, path in found.items():
        if not path.is_file():
            raise BadInput(
                f"[image] files: there is no file {path} for {place}", "Correct its path."
            )
    return found
