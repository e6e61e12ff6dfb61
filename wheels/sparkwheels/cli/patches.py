from typing import TYPE_CHECKING

from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.patches.flags import AddFlags

if TYPE_CHECKING:
    from sparkwheels.patches import PatchStatus
    from sparkwheels.workflows.patches.edit_patch import PatchEdit

COMPONENT = "Whose patch it is (default: the only component, or the one named like its repository)."
TO = "Try this ref or version of the source, in place of the profile's."


@command(
    "patches.add",
    source="A pull request, a commit, a branch, a range (OLD..NEW), or a patch's path or URL.",
    component=COMPONENT,
)
def add(
    source: str, flags: AddFlags, profile: str = DEFAULT_PROFILE, offline: bool = False
) -> Outcome:
    """Turn a pull request, a branch, commits or a file into a patch that the profile lists."""
    from sparkwheels.patches import Conflict
    from sparkwheels.workflows.patches.add_patch import begin
    from sparkwheels.workflows.project import Project

    session = begin(Project.open(profile, offline=offline), source, flags)
    try:
        saved = _save(session)
    except Conflict:
        raise  # It stays open, for patches.edit.
    except Failure:
        session.discard()
        raise
    session.discard()
    nothing = "The source has this change already, so nothing was added."
    if not flags.reverse:
        nothing += " To take it out of the source, add --reverse."
    return saved or Outcome({"state": "already upstream"}, [nothing])


@command(
    "patches.edit",
    patch="Its name, or a part of that.",
    save="Write the edits back to the patch.",
    discard="Forget the edits.",
    new="Start an empty patch, named after these words.",
    component="With --new: whose patch it is.",
    to=TO,
)
def edit(
    patch: str,
    profile: str = DEFAULT_PROFILE,
    save: bool = False,
    discard: bool = False,
    new: bool = False,
    component: str = "",
    to: str = "",
    offline: bool = False,
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Open the patched tree, for --save to write back. Or give a command to run after `--`."""
    from sparkwheels.workflows.patches import edit_patch as sessions
    from sparkwheels.workflows.pins import move_pin
    from sparkwheels.workflows.project import Project

    if save + discard + bool(new or to or remainder) > 1:
        raise BadInput("--save and --discard go with no other action", "Run one at a time.")
    project = Project.open(profile, offline=offline)
    if new:
        component = move_pin.choose(project, component)
        session = sessions.new(project, component, patch)
        header = f"Why: {' '.join(patch.split())}\nDrop when: it is upstream."
        session.open_new(component, header, to=to)
    elif (session := sessions.find(project, patch)).is_open:
        if to:
            raise BadInput(f"{session.name} is open already", "First --save or --discard it.")
    elif save or discard:
        raise BadInput(f"{session.name} is not open", f"Open it with `{session.command()}`.")
    else:
        session.open_tracked(to)
    if discard:
        session.discard()
        return Outcome({"patch": session.name, "state": "discarded"}, ["The edits are forgotten."])
    if remainder:
        session.run(remainder)
    if not (save or remainder):
        tree, conflicts = session.worktree.tree, session.worktree.unresolved()
        for path in conflicts:
            console.warn(f"{path} has a conflict to settle")
        console.say(f"Edit the files here, and then run `{session.command('--save')}`.")
        data = {"patch": session.name, "state": "open", "tree": tree, "conflicts": conflicts}
        return Outcome(data, [str(tree)])
    if saved := _save(session):
        return saved
    raise Failure(
        f"{session.name} would change nothing, so it was not saved",
        "Keep editing, or run this with --discard and take the patch out of the profile.",
    )


@command("patches.check", component="Check only this component's patches.", to=TO)
def check(
    profile: str = DEFAULT_PROFILE,
    component: str = "",
    to: str = "",
    platform: str = "",
    offline: bool = False,
) -> Outcome:
    """Say of each patch whether it applies, is already upstream, or conflicts."""
    from sparkwheels.workflows.patches import check_patches
    from sparkwheels.workflows.pins import move_pin
    from sparkwheels.workflows.project import Project

    project = Project.open(profile, platform=platform, offline=offline)
    component = move_pin.choose(project, component) if component or to else ""
    project, lock = check_patches.moved_to(project, component, to)
    statuses = check_patches.statuses(project, lock, component)
    return Outcome(
        {"patches": [status.model_dump() for status in statuses]},
        [status_table(statuses) if statuses else "There are no patches."],
        all(status.state != "conflicts" for status in statuses),
    )


def status_table(statuses: "list[PatchStatus]") -> console.Printable:
    return console.table(["patch", "status", ""], ((x.patch, x.state, x.detail) for x in statuses))


def _save(session: "PatchEdit") -> Outcome | None:
    if not (saved := session.save()):
        return None
    patch = saved.patch
    text = f"Wrote {saved.file}, which changes {', '.join(patch.paths)}."
    if saved.also_used_by:
        text += f"\nThese profiles get the edit too: {', '.join(saved.also_used_by)}."
    data = {
        "patch": patch.name,
        "state": "saved",
        "path": saved.file,
        "files": patch.paths,
        "patches": [status.model_dump() for status in saved.statuses],
        "also_used_by": saved.also_used_by,
    }
    return Outcome(data, [text, status_table(saved.statuses)])
