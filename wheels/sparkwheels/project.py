"""One profile in one workspace, with the flags of this run: where every task starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sparkwheels import engines, patches, profile
from sparkwheels.errors import BadInput, Failure, raise_all, suggest
from sparkwheels.home import Home
from sparkwheels.lock import file as lock_file
from sparkwheels.patches import Fate, Patch
from sparkwheels.pins import Source
from sparkwheels.sources import Vault
from sparkwheels.target import Cpu, parse_cpu
from sparkwheels.workspace import Workspace


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    name: str
    profile: profile.Profile
    cpu: Cpu
    engine_choice: str = "auto"
    offline: bool = False
    one_off: bool = False  # Flags have changed the profile, so its lock is not to be written.

    @classmethod
    def open(
        cls,
        name: str,
        engine: str = "auto",
        platform: str = "",
        offline: bool = False,
        changes: Mapping[str, Any] = {},
    ) -> Self:
        workspace = Workspace.find(Home.find())
        name = Path(name.strip()).name.lower().removesuffix(".toml")
        engines.check_choice(engine)
        settings = profile.load(workspace, name, changes)
        return cls(workspace, name, settings, parse_cpu(platform), engine, offline, bool(changes))

    @property
    def home(self) -> Home:
        return self.workspace.home

    @property
    def file(self) -> Path:
        return self.workspace.profile_path(self.name)

    @cached_property
    def vault(self) -> Vault:
        recipes = self.profile.components.values()
        urls = [url for recipe in recipes for url in (recipe.git, recipe.sdist)]
        urls += [new.git for recipe in recipes for new in recipe.submodules.values()]
        urls += [download.url for download in self.profile.image.files.values()]
        return Vault(self.home, self.profile.upstream_index or None, self.offline, urls)

    @cached_property
    def base(self) -> str:
        """The base image, by its digest if the lock has one."""
        image = self.profile.base.image
        return (
            lock_file.read_nearest(self.workspace, self.name)
            .base.get(self.cpu, {})
            .get(image, image)
        )

    @cached_property
    def engine(self) -> engines.Engine:
        apt = self.profile.base.apt
        return engines.builder(
            self.home, self.engine_choice, self.cpu, self.base, apt, offline=self.offline
        )

    @cached_property
    def patches(self) -> dict[str, tuple[Patch, ...]]:
        """Every component's patches. All that are missing or unusable are reported at once."""
        faults: list[Failure] = []
        loaded: dict[str, tuple[Patch, ...]] = {}
        for component, recipe in self.profile.components.items():
            loaded[component] = ()
            for name in recipe.patches:
                try:
                    loaded[component] += (self._patch(component, name),)
                except Failure as fault:
                    faults.append(fault)
        raise_all(faults)
        return loaded

    def _patch(self, component: str, name: str) -> Patch:
        where = f"{self.file}: components.{component}.patches"
        path = self.workspace.patch_path(name)
        if path is None:
            folders = [root / "patches" for root in self.workspace.roots]
            known = {str(p.relative_to(f)) for f in folders for p in f.rglob("*") if p.is_file()}
            raise BadInput(f"{where}: there is no patches/{name}", suggest(name, known))
        patch = patches.load(path, name)
        for reason in filter(None, map(self.profile.components[component].refusal, patch.paths)):
            raise BadInput(
                f"{where}: {name} would have no effect: {reason}",
                "Use a profile that builds this component from source, such as core or spark.",
            )
        return patch

    def component(self, name: str) -> str:
        """The name as the profile spells it."""
        if (found := name.strip().lower()) not in self.profile.components:
            hint = suggest(found, self.profile.components)
            raise BadInput(f"{self.file} has no component {name!r}", hint)
        return found

    def patched_tree(self, component: str, source: Source, tree: Path) -> list[Fate]:
        """Lay out as much of a component's source as its build needs, and patch it."""
        recipe, series = self.profile.components[component], self.patches[component]
        recipe.lay_out(self.vault, source, tree, {path for p in series for path in p.paths})
        return patches.apply(series, tree, recipe.includes)
