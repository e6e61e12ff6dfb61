from collections import Counter
from typing import TYPE_CHECKING

from sparkwheels.cli import hints
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.cli.flags import ProjectFlags
from sparkwheels.cli.patches import status_table
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput

if TYPE_CHECKING:
    from sparkwheels.lock.difference import LockChange

UPDATE_HELP = {
    "component": "Move only this one, and what must follow it (default: every pin).",
    "to": 'A branch, tag, commit or version, or "latest" for the newest release.',
}


@command("pins.lock", locked="Change nothing, and fail if the lock is missing or stale.")
def lock(flags: ProjectFlags, locked: bool = False) -> Outcome:
    """Resolve what the profile names to commits and hashes. No pin moves unless it must."""
    from sparkwheels.lock import difference
    from sparkwheels.workflows.pins import locking

    project = flags.open_project()
    old = project.stored_lock()
    new = locking.current_lock(project, locked=True) if locked else locking.lock_thoroughly(project)
    changes = difference.between(old, new)
    pins = {name: difference.describe(pinned.pin) for name, pinned in new.pins()}
    packages = {(pin.name, pin.version) for env in new.environments() for pin in env.packages}
    path = project.workspace.lock_to_read(project.name)
    table = (
        change_table(changes) if old.components else console.table(["source", "pin"], pins.items())
    )
    return Outcome(
        {"lock": path, "pins": pins, "changes": [change.model_dump() for change in changes]},
        [table, f"Locked: sources {len(pins)}, dependencies {len(packages)}."],
    )


@command("pins.update", dry_run="Show what would change, and write nothing.", **UPDATE_HELP)
def update(
    profile: str = DEFAULT_PROFILE,
    component: str = "",
    to: str = "",
    dry_run: bool = False,
    engine: str = "auto",
    platform: str = "",
) -> Outcome:
    """Move pins, show the difference and each patch's status, and change nothing on failure."""
    from sparkwheels.workflows.pins import update_pins
    from sparkwheels.workflows.project import Project

    work = update_pins.preview if dry_run else update_pins.update
    done = work(Project.open(profile, engine, platform), component, to)
    for note in done.notes:
        console.warn(note)
    text = [change_table(done.changes)]
    text += ["", status_table(done.statuses)] if done.statuses else []
    text += ["Nothing was written."] if dry_run else []
    data: dict[str, object] = {
        "changes": [change.model_dump() for change in done.changes],
        "patches": [status.model_dump() for status in done.statuses],
        "notes": done.notes,
        "written": not dry_run,
    }
    if done.conflict:
        hint = hints.with_user_flags(done.conflict.hint or "")
        data |= {"error": done.conflict.message, "hint": hint}
        text.append(hint)
    return Outcome(data, text, ok=not done.conflict)


@command("pins.check", strict="Fail too if upstream has passed a source or the base image.")
def check(profile: str = DEFAULT_PROFILE, strict: bool = False) -> Outcome:
    """Say which pins upstream has lost or passed. Fails if one is lost, or cannot be checked."""
    from sparkwheels.lock.check import check
    from sparkwheels.workflows.project import Project

    project = Project.open(profile)
    pinned = project.stored_lock()
    if not pinned.components:
        raise BadInput(f"{project.name} has no lock", f"Run pins.lock --profile {project.name}.")
    findings = check(project.vault, pinned)
    failed = [found for found in findings if found.state in ("lost", "unknown")]
    # Among hundreds of dependencies some always have a newer version, so list only problems.
    shown = [f for f in findings if f.kind != "dependency" or f in failed or "yanked" in f.detail]
    rows = [(f.name, f.pinned, f.state, "yes" if f.in_vault else "no", f.detail) for f in shown]
    counts = Counter(found.state for found in findings if found.kind == "dependency")
    summary = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    table = console.table(["name", "pin", "upstream", "in the vault", ""], rows)
    return Outcome(
        {"pins": [found.model_dump() for found in findings]},
        [table, f"Dependencies: {summary or 'none'}."],
        not failed and not (strict and any(found.state == "passed" for found in shown)),
    )


def change_table(changes: "list[LockChange]") -> console.Printable:
    rows = ((change.name, change.old or "-", change.new or "-") for change in changes)
    return console.table(["pin", "was", "is"], rows) if changes else "No pin has moved."
