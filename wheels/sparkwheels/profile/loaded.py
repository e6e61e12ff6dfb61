"""A profile with its patches read: everything that the stages need from a workspace."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import patches
from sparkwheels.core.pins import Source
from sparkwheels.patches import Patch, PatchStatus
from sparkwheels.patches.forms import PatchForms
from sparkwheels.profile.model import Profile
from sparkwheels.profile.workspace import Workspace
from sparkwheels.recipes.base import Recipe
from sparkwheels.recipes.pep517 import sdist_metadata
from sparkwheels.sources import Vault
from sparkwheels.util.errors import BadInput, Failure, raise_all, suggest


@dataclass(frozen=True)
class LoadedProfile:
    name: str
    file: Path  # For messages.
    settings: Profile
    patches: Mapping[str, tuple[PatchForms, ...]]  # By component.

    def patches_for(self, component: str, version: str | None) -> tuple[Patch, ...]:
        """Return a component's patches, each in its form for this version of the source."""
        return tuple(patch.for_version(version) for patch in self.patches[component])

    def unpack(
        self, vault: Vault, component: str, source: Source, version: str | None, tree: Path
    ) -> tuple[Patch, ...]:
        """Unpack the parts of a source that its build needs, and return the patches for it."""
        forms = [form for patch in self.patches[component] for form in patch.forms.values()]
        paths = {path for form in forms for path in form.paths}
        self.settings.components[component].lay_out(vault, source, tree, paths)
        return self.patches_for(component, version or sdist_metadata(tree)["Version"])

    def lay_out(
        self, vault: Vault, component: str, source: Source, version: str | None, tree: Path
    ) -> list[PatchStatus]:
        """Unpack a component's source, and patch it."""
        series = self.unpack(vault, component, source, version, tree)
        return patches.apply(series, tree, self.settings.components[component].includes)

    @contextmanager
    def patched_source(
        self, vault: Vault, component: str, source: Source | None, version: str | None
    ) -> Iterator[Path]:
        """Yield a scratch folder's `src`, which holds the patched source if there is one."""
        with vault.home.scratch(component) as folder:
            if source:
                self.lay_out(vault, component, source, version, folder / "src")
            yield folder / "src"


def read_patches(
    workspace: Workspace, file: Path, settings: Profile
) -> dict[str, tuple[PatchForms, ...]]:
    """Read every component's patches. All that are missing or unusable are reported at once."""
    failures: list[Failure] = []
    loaded: dict[str, tuple[PatchForms, ...]] = {}
    for component, recipe in settings.components.items():
        loaded[component] = ()
        where = f"{file}: components.{component}.patches"
        for name in recipe.patches:
            try:
                loaded[component] += (_read_patch(workspace, recipe, name, where),)
            except Failure as failure:
                failures.append(failure)
    raise_all(failures)
    return loaded


def _read_patch(workspace: Workspace, recipe: Recipe, name: str, where: str) -> PatchForms:
    patch = workspace.patch(name)
    if not patch.forms:
        folders = [root / "patches" for root in workspace.roots]
        known = {str(p.relative_to(f)) for f in folders for p in f.rglob("*") if p.is_file()}
        raise BadInput(f"{where}: there is no patches/{name}", suggest(name, known))
    for path in (path for form in patch.forms.values() for path in form.paths):
        if reason := recipe.refusal(path):
            raise BadInput(
                f"{where}: {name} would have no effect: {reason}",
                "Build this component from source. Profiles core and spark compile vLLM, "
                "and profile source compiles Triton too.",
            )
    return patch
