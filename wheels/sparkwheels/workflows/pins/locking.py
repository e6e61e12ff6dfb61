"""Keep a profile's lock file up to date."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace

from sparkwheels.core.pins import UrlPin
from sparkwheels.core.platforms import PLATFORMS
from sparkwheels.engines.base_image import BOOTSTRAP
from sparkwheels.lock import demands, file, refresh
from sparkwheels.lock.context import LockContext
from sparkwheels.lock.model import Lock
from sparkwheels.sources.vault import local_file
from sparkwheels.util import console, files
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.workflows.project import Project


def lock_context(project: Project) -> LockContext:
    stored = project.stored_lock()
    return LockContext(project.loaded, project.vault, project.cpu, stored, lambda: project.host)


def exclusive_locking(project: Project) -> AbstractContextManager[None]:
    return project.home.exclusive(f"lock-{project.name}", f"locking {project.name}")


def save_lock(project: Project, lock: Lock) -> None:
    file.write(project.workspace.lock_to_write(project.name), lock)


def save_changes(project: Project, old: Lock, new: Lock) -> None:
    """Save `new` in place of `old`, unless another run has written the lock in the meantime."""
    if project.one_off or (new == old and project.workspace.lock_to_read(project.name)):
        return
    with exclusive_locking(project):
        if project.stored_lock() == old:
            save_lock(project, new)
            console.say(f"Wrote {project.workspace.lock_to_write(project.name)}")


def current_lock(
    project: Project, *, locked: bool = False, overwrite: bool = True, save: bool = True
) -> Lock:
    """Return the profile's lock. A stale one is updated and saved, or with `locked` is an error.

    Without `overwrite`, it is saved only if the profile has no lock file yet.
    """
    path = project.workspace.lock_to_write(project.name)
    may_save = save and not (locked or project.one_off)

    def needs_saving(lock: Lock, stored: Lock) -> bool:
        is_first = not project.workspace.lock_to_read(project.name)
        return may_save and (is_first or (overwrite and lock != stored))

    context = lock_context(project)
    _warn_of_changed_files(project, context.stored)
    try:
        lock = refresh.refresh(context, context.stored, frozen=True)
        if not needs_saving(lock, context.stored):
            return lock
    except refresh.Stale as stale:
        if locked:
            message = f"{path} does not lock {stale} as {project.file} asks"
            raise Failure(message, f"Run pins.lock --profile {project.name}.") from None
    with exclusive_locking(project):
        context = lock_context(project)  # Another run may have changed the lock meanwhile.
        lock = refresh.refresh(context, context.stored)
        demands.require_agreement(context, lock)
        if needs_saving(lock, context.stored):
            save_lock(project, lock)
            console.say(f"Wrote {path}")
        elif may_save and lock != context.stored:
            console.warn(f"{path} is out of date, and was left so; a build or pins.lock writes it")
    return lock


def reread_metadata(project: Project, lock: Lock, names: Collection[str]) -> Lock:
    """Return the lock, with computed metadata of these components read again. No pin moves.

    A build backend may take a version or a dependency from any file, and the lock watches only a
    few. Asking the backend takes seconds, so a run with nothing to do does not call this.
    """
    components = dict(lock.components)
    for name in components.keys() & names:
        recipe = project.profile.components[name]
        if components[name].watches and (recipe.path or recipe.patches):
            components[name] = components[name].model_copy(update={"spec": ""})  # Now it is stale.
    context = replace(lock_context(project), stored=lock)
    new = refresh.refresh(context, lock.model_copy(update={"components": components}))
    if new != lock:
        demands.require_agreement(context, new)
    return new


def lock_thoroughly(project: Project) -> Lock:
    """Update and save the lock, with all computed metadata read again and the base image pinned."""
    current = current_lock(project)
    lock = reread_metadata(project, current, current.components)
    save_changes(project, current, lock)
    with_base = pin_base(project, lock)
    if with_base != lock:
        # Save only the base images, so that another run's changes to the pins survive.
        with exclusive_locking(project):
            save_lock(project, project.stored_lock().model_copy(update={"base": with_base.base}))
    return with_base


def _warn_of_changed_files(project: Project, lock: Lock) -> None:
    """Warn if a local wheel was replaced. As with a moved tag, only pins.update follows it."""
    for name, pinned in lock.pins():
        pin = pinned.pin
        if not (isinstance(pin, UrlPin) and (path := local_file(pin.url)) and path.is_file()):
            continue
        if files.sha256(path) != pin.sha256:
            command = f"pins.update --profile {project.name} --component {name}"
            console.warn(f"{path} has changed since it was locked; `{command}` takes it")


def pin_base(project: Project, lock: Lock, *, move: bool = False) -> Lock:
    """Return the lock with the base image's digest, or unchanged if no registry answers."""
    image = project.profile.base.image
    missing = [cpu for cpu in PLATFORMS if move or image not in lock.base.get(cpu, {})]
    unneeded = project.offline or project.engine_choice.strip().lower() == "host"
    if unneeded or not missing or image == BOOTSTRAP or "@" in image:
        return lock
    from sparkwheels.sources import registry  # It loads the HTTP library.

    try:
        pinned = f"{image}@{registry.digest(image)}"
    except Unreachable as failure:
        console.warn(f"the base image was not pinned: {failure.message}")
        return lock
    return lock.model_copy(update={"base": lock.base | {cpu: {image: pinned} for cpu in missing}})
