"""Pinning the base image to a digest."""

from sparkwheels import console
from sparkwheels.engines.base_image import BOOTSTRAP
from sparkwheels.errors import Unreachable
from sparkwheels.lock.model import Lock
from sparkwheels.project import Project
from sparkwheels.sources import registry
from sparkwheels.target import PLATFORMS


def pin_base(project: Project, lock: Lock, *, move: bool = False) -> Lock:
    """With no registry in reach the lock stays as it is: a build may not need that image."""
    image = project.profile.base.image
    missing = [cpu for cpu in PLATFORMS if move or image not in lock.base.get(cpu, {})]
    unneeded = project.offline or project.engine_choice.strip().lower() == "host"
    if unneeded or not missing or image == BOOTSTRAP or "@" in image:
        return lock
    try:
        pinned = f"{image}@{registry.digest(image)}"
    except Unreachable as failure:
        console.warn(f"the base image was not pinned: {failure.message}")
        return lock
    return lock.model_copy(update={"base": lock.base | {cpu: {image: pinned} for cpu in missing}})
