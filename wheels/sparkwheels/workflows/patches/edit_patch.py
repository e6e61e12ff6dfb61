"""One patch, open for editing. It stays open, across runs, until it is saved or discarded."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from packaging.version import Version

from sparkwheels.core.pins import Source
from sparkwheels.patches import series
from sparkwheels.patches.forms import FIRST, form_name
from sparkwheels.patches.patch import Patch, from_bytes
from sparkwheels.patches.worktree import PatchWorktree
from sparkwheels.util import console, files, process
from sparkwheels.util.errors import BadInput, Failure, suggest
from sparkwheels.util.frozen import Frozen, fingerprint
from sparkwheels.util.paths import escapes
from sparkwheels.workflows.patches import check_patches
from sparkwheels.workflows.patches.save_form import Destination, choose_destination
from sparkwheels.workflows.pins.edit_profile import ProfileEdit, require_own_file
from sparkwheels.workflows.project import Project


class EditRecord(Frozen):
    """What is stored beside an open patch's tree."""

    format: Literal[1] = 1
    name: str
    component: str
    opened_from: str | None  # The hash of the patch's file; None for a new patch.
    form: str = str(FIRST)  # The version at which the opened form starts.
    version: str | None = None  # The version of the source that was laid out.


@dataclass(frozen=True)
class SavedPatch:
    patch: Patch
    file: Path
    statuses: list[series.PatchStatus]  # Its own, and those of the patches after it.
    also_used_by: list[str]  # The other profiles that get this edit.


@dataclass(frozen=True)
class PatchEdit:
    project: Project
    name: str

    def __post_init__(self) -> None:
        if escapes(self.name):
            raise BadInput(f"{self.name} lies outside patches/")

    @property
    def folder(self) -> Path:
        key = fingerprint(self.name)[:8]
        return _folder(self.project) / f"{Path(self.name).stem[:40]}-{key}"

    @property
    def worktree(self) -> PatchWorktree:
        return PatchWorktree(self.folder / "tree")

    @property
    def is_open(self) -> bool:
        return self.folder.exists()

    def command(self, flags: str = "") -> str:
        return f"sparkwheels patches.edit {self.name} --profile {self.project.name} {flags}".strip()

    def open_new(
        self,
        component: str,
        header: str,
        change: Callable[[PatchWorktree], None] = lambda _: None,
        paths: Sequence[str] = (),
        to: str = "",
    ) -> None:
        """Lay out the source with the profile's patches, and have `change` make this one."""
        require_own_file(self.project)
        source, version = self._source(component, to)
        self._open(self._record(component, FIRST, version), source, header, change, paths)

    def open_tracked(self, to: str = "") -> None:
        """Lay out the source with the earlier patches, and with as much of this one as fits."""
        component, forms = next(
            (component, patch)
            for component, patches in self.project.patches.items()
            for patch in patches
            if patch.name == self.name
        )
        source, version = self._source(component, to)
        patch = forms.for_version(version)
        includes = self.project.profile.components[component].includes
        pairs = zip(patch.diffs, patch.texts, strict=True)
        left_out = "".join(text for diff, text in pairs if not any(map(includes, diff.paths)))
        record = self._record(component, forms.start_for(version), version)
        change = partial(PatchWorktree.apply, patch=patch, include=includes)
        self._open(record, source, patch.header, change, patch.paths, left_out)

    def _source(self, component: str, to: str) -> tuple[Source, str | None]:
        project, lock = check_patches.moved_to(self.project, component, to)
        return check_patches.source(project, component, lock)

    def _record(self, component: str, form: Version, version: str | None) -> EditRecord:
        return EditRecord(
            name=self.name,
            component=component,
            opened_from=self._hash(form),
            form=str(form),
            version=version,
        )

    def _open(
        self,
        record: EditRecord,
        source: Source,
        header: str,
        change: Callable[[PatchWorktree], None],
        paths: Sequence[str],
        left_out: str = "",
    ) -> None:
        vault, recipe = self.project.vault, self.project.profile.components[record.component]
        earlier, _ = self._neighbours(record)
        with (
            console.progress(f"Laying out {record.component}"),
            files.atomic(self.folder) as folder,
        ):
            recipe.lay_out(vault, source, tree := folder / "tree")
            if recipe.wheel:  # A patch may name a wheel's file by its path in the source.
                named = {*paths, *(path for patch in earlier for path in patch.paths)}
                absent = [path for path in named if not (tree / path).exists()]
                recipe.lay_out(vault, source, tree, absent)
            series.apply(earlier, tree, recipe.includes)
            (worktree := PatchWorktree(tree)).start()
            change(worktree)
            (folder / "notes.json").write_text(record.model_dump_json())
            (folder / "header.txt").write_bytes(_bytes(header + "\n"))
            (folder / "left-out.diff").write_bytes(_bytes(left_out))

    def run(self, argv: Sequence[str]) -> None:
        """Run an editor, a shell or a script in the tree. Our stdout is kept for the result."""
        hint = (
            f"Nothing was saved. The tree stays open in {self.worktree.tree}, until you run "
            f"`{self.command('--discard')}`."
        )
        try:
            exit_status = process.start(argv, cwd=self.worktree.tree, stdout=sys.stderr).wait()
        except (OSError, Failure) as error:
            raise BadInput(f"{argv[0]} cannot be run: {error}", hint) from None
        if exit_status:
            raise Failure(f"{argv[0]} exited with status {exit_status}", hint)

    def save(self) -> SavedPatch | None:
        """Write the patch. If there are no edits, return None and leave it open."""
        record = EditRecord.model_validate_json((self.folder / "notes.json").read_text())
        component = self.project.component(record.component)
        recipe = self.project.profile.components[component]
        if unresolved := self.worktree.unresolved():
            raise series.Conflict(
                f"{self.name} has conflicts in {', '.join(unresolved)}",
                f"In {self.worktree.tree}, settle each <<<<<<< block, and do what each .rej file "
                f"says and delete it. Then run `{self.command('--save')}`.\n"
                f"To give up, and delete that tree, run `{self.command('--discard')}`.",
            )
        if record.opened_from != self._hash(Version(record.form)):
            raise Failure(
                f"patches/{self.name} has changed since it was opened",
                f"Copy your edits from {self.worktree.tree}, and start again with --discard.",
            )
        if not (diff := self.worktree.diff()):
            return None
        header, left_out = ((self.folder / n).read_bytes() for n in ("header.txt", "left-out.diff"))
        data = (header.strip() + b"\n\n").lstrip() + _bytes(diff) + left_out
        patch = from_bytes(data, self.name)
        refuse_ineffective(self.project, component, patch.paths)
        from_here = [patch, *self._neighbours(record)[1]]
        with self.project.home.scratch("patches") as folder:
            tree = folder / "src"
            self.worktree.write_base(tree, {path for each in from_here for path in each.paths})
            statuses = series.check(from_here, tree, recipe.includes)
        if statuses[0].state == "conflicts":
            raise Failure(f"the edits make no usable patch: {statuses[0].detail}")
        forms = self.project.workspace.patch(self.name)
        destination = choose_destination(self.project, forms, Version(record.form), record.version)
        edit = ProfileEdit.start(self.project)
        if self.name not in recipe.patches:
            edit = edit.extend_list(component, "patches", [self.name])
        with edit.saving():
            self._write(destination, data)
        self.discard()
        return SavedPatch(patch, self._file(destination.start), statuses, destination.also_used_by)

    def discard(self) -> None:
        files.remove(self.folder)

    def _file(self, start: Version) -> Path:
        return self.project.workspace.writable_root() / "patches" / form_name(self.name, start)

    def _write(self, destination: Destination, data: bytes) -> None:
        contents = {start: file.read_bytes() for start, file in destination.copies.items()}
        # The edit comes last, so that an interrupted save loses no form.
        for start, content in (contents | {destination.start: data}).items():
            files.save(self._file(start), content)

    def _hash(self, form: Version) -> str | None:
        path = self.project.workspace.patch(self.name).files.get(form)
        return files.sha256(path) if path else None

    def _neighbours(self, record: EditRecord) -> tuple[Sequence[Patch], Sequence[Patch]]:
        """Return the patches before this one, and those after it. A new one comes last."""
        patches = self.project.loaded.patches_for(record.component, record.version)
        names = [patch.name for patch in patches]
        place = names.index(self.name) if self.name in names else len(names)
        return patches[:place], patches[place + 1 :]


def find(project: Project, given: str) -> PatchEdit:
    """Find a listed or open patch by its name, its path or a part of its name."""
    listed = [name for recipe in project.profile.components.values() for name in recipe.patches]
    known = {*listed, *open_names(project)}
    word = given.strip().replace("\\", "/").lower()
    exact = [name for name in known if f"/{word}".endswith(f"/{name.lower()}")]
    found = sorted(exact or (name for name in known if word in name.lower()))
    if not found:
        raise BadInput(f"{project.file} has no patch {given!r}", suggest(word, known))
    if len(found) > 1:
        raise BadInput(f"{given!r} could be any of {', '.join(found)}")
    return PatchEdit(project, found[0])


def new(project: Project, component: str, title: str) -> PatchEdit:
    """Name a new patch, numbered after all others of its component."""
    folders = [root / "patches" / component for root in project.workspace.roots]
    taken = [path.name for folder in folders for path in folder.glob("*")]
    taken += [Path(name).name for name in open_names(project) if name.startswith(f"{component}/")]
    number = max((int(name[:4]) for name in taken if re.match(r"\d{4}-", name)), default=0) + 1
    title = re.sub(r"^\d{4}-|^(\[.*?\] *)+|\.(patch|diff)$", "", title.lower())
    slug = "-".join(re.findall(r"[a-z0-9]+", title)[:8])[:60] or "change"
    return PatchEdit(project, f"{component}/{number:04}-{slug}.patch")


def open_names(project: Project) -> list[str]:
    return [
        EditRecord.model_validate_json(path.read_text()).name
        for path in _folder(project).glob("*/notes.json")
        if path.parent.suffix != ".partial"
    ]


def refuse_ineffective(project: Project, component: str, paths: Sequence[str]) -> None:
    for path in paths:
        if reason := project.profile.components[component].refusal(path):
            raise BadInput(
                f"the patch would have no effect: {reason}",
                "Use a profile that builds this component from source, or leave that file out.",
            )


def _folder(project: Project) -> Path:
    # Not under work/ or cache/, because pruning must never delete the user's edits.
    key = fingerprint(str(project.workspace.writable_root().resolve()))[:8]
    return project.home.root / "edits" / f"{project.name}-{key}"


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
