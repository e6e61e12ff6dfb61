"""Edit a profile's file, keeping its comments, spelling, encoding and line ends."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import tomlkit
from tomlkit.items import InlineTable

from sparkwheels import profile
from sparkwheels.profile.user_files import rewriting, spelling
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class ProfileEdit:
    """A profile's new text, not yet saved, and the project that this text describes."""

    project: Project
    text: str
    original: str  # The file's text when the edit began.
    ancestors: Mapping[Path, str] = field(default_factory=dict)  # Their unsaved texts.
    may_copy: bool = False  # Whether to save a shipped profile as a copy in the workspace.

    @classmethod
    def start(cls, project: Project) -> Self:
        text = files.read_text(project.file)
        return cls(project, text, original=text)

    def with_ancestors(self, texts: Mapping[Path, str]) -> Self:
        """Return the edit as if the profiles that it extends already had these texts."""
        return replace(self, ancestors=dict(texts))._loaded(self.text)

    def set(self, component: str, settings: Mapping[str, str | None]) -> Self:
        """Change some of a component's settings. A value of None removes the setting."""
        document, table = _parse(self.text, component)
        for key, value in settings.items():
            if value is None:
                table.pop(spelling(table, key), None)
            else:
                table[spelling(table, key)] = value
        return self._loaded(tomlkit.dumps(document))

    def extend_list(self, component: str, setting: str, items: Sequence[str]) -> Self:
        document, table = _parse(self.text, component)
        array = tomlkit.array().multiline(len(items) > 1)
        table.setdefault(spelling(table, setting), array).extend(items)
        return self._loaded(tomlkit.dumps(document))

    @property
    def lock_file(self) -> Path:
        """Where the profile's lock belongs once this edit is saved."""
        if self.may_copy:
            return own_file(self.project).with_suffix(".lock")
        return self.project.workspace.lock_to_write(self.project.name)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save the profile, but only if the block succeeds. The block writes the related files.

        If the user has saved the file since the edit began, fail and write nothing.
        """
        if files.read_text(self.project.file) != self.original:
            raise Failure(
                f"{self.project.file} was saved while this ran, so nothing was changed",
                "Run this again: what was downloaded is kept.",
            )
        if self.text == self.original:
            yield
            return
        if not self.may_copy:
            require_own_file(self.project)
        with rewriting(own_file(self.project), self.text):
            yield

    def _loaded(self, text: str) -> Self:
        project = self.project
        texts = {**self.ancestors, project.file: text}
        settings = profile.load(project.workspace, project.name, project.changes, texts)
        return replace(self, project=replace(project, profile=settings), text=text)


def own_file(project: Project) -> Path:
    """Return where the workspace has the profile, or would have its copy of a shipped one."""
    return project.workspace.writable_root() / "pins" / project.file.name


def require_own_file(project: Project) -> None:
    if project.file != own_file(project):
        raise BadInput(
            f"{project.name} is a shipped profile, and is not in pins/ here",
            "Run `sparkwheels init` to copy it, or write a profile that extends it.",
        )


def _parse(text: str, name: str) -> tuple[tomlkit.TOMLDocument, MutableMapping[str, Any]]:
    """Return the document and the component's table, adding the table if this file has none."""
    document = tomlkit.parse(text)
    components = document.get(outer := spelling(document, "components"), {})
    if (key := spelling(components, name)) not in components:
        if not isinstance(components, InlineTable):
            # Append the table as text. With dotted keys, tomlkit would put it above other settings.
            return _parse(f"{text.rstrip()}\n\n[{outer}.{tomlkit.key(name).as_string()}]\n", name)
        components[key] = tomlkit.inline_table()
    return document, components[key]
