"""One profile in one workspace, with the flags of this run: where every workflow starts.

The stages never see a `Project`. It makes the values that they take.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sparkwheels import engines, profile
from sparkwheels.builder.system import apt_packages
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu, parse_cpu
from sparkwheels.exports.caches import Caches
from sparkwheels.lock import file as lock_file
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.patches.forms import PatchForms
from sparkwheels.profile.defaults import read_defaults
from sparkwheels.profile.loaded import LoadedProfile, read_patches
from sparkwheels.profile.workspace import Workspace
from sparkwheels.sources import Vault
from sparkwheels.util.errors import BadInput, suggest


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    name: str
    profile: profile.Profile
    cpu: Cpu
    engine_choice: str = "auto"
    offline: bool = False
    one_off: bool = False  # Flags have changed the profile, so its lock is not to be written.
    changes: Mapping[str, Any] = field(default_factory=dict)  # What those flags have set.
    unsaved_lock: Lock | None = None  # Used in place of the lock on disk.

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
        cpu = parse_cpu(platform)
        return cls(workspace, name, settings, cpu, engine, offline, bool(changes), changes)

    @property
    def home(self) -> Home:
        return self.workspace.home

    @property
    def file(self) -> Path:
        return self.workspace.profile_path(self.name)

    @cached_property
    def vault(self) -> Vault:
        recipes = self.profile.components.values()
        urls = [url for r in recipes for url in (r.git, r.sdist, r.wheel, r.index)]
        urls += [new.git for recipe in recipes for new in recipe.submodules.values()]
        urls += [download.url for download in self.profile.image.downloads().values()]
        return Vault(self.home, self.profile.upstream_index or None, self.offline, urls)

    @cached_property
    def caches(self) -> Caches:
        """The exports that sparkwheels.toml lists."""
        listed = [(cache.url, cache.key) for cache in read_defaults().caches]
        return Caches(self.home, listed, self.offline)

    @cached_property
    def base(self) -> str:
        """The base image, by its digest if the lock has one."""
        image = self.profile.base.image
        return self.stored_lock().base.get(self.cpu, {}).get(image, image)

    @cached_property
    def engine(self) -> engines.Engine:
        apt = apt_packages(self.profile)
        return engines.builder(
            self.home, self.engine_choice, self.cpu, self.base, apt, offline=self.offline
        )

    @cached_property
    def patches(self) -> dict[str, tuple[PatchForms, ...]]:
        return read_patches(self.workspace, self.file, self.profile)

    @property
    def loaded(self) -> LoadedProfile:
        return LoadedProfile(self.name, self.file, self.profile, self.patches)

    @property
    def host(self) -> BuildHost:
        return BuildHost(self.vault, self.engine, self.cpu, self.profile.base)

    def patch_files(self) -> dict[str, bytes]:
        """Return every form of every patch, by its path in a workspace."""
        every = (patch for series in self.patches.values() for patch in series)
        named = (item for patch in every for item in patch.files_by_name().items())
        return {f"patches/{Path(name)}": file.read_bytes() for name, file in named}

    def stored_lock(self) -> Lock:
        """Read the lock as it is on disk: this profile's, or else its nearest ancestor's."""
        return self.unsaved_lock or lock_file.read_nearest(self.workspace, self.name)

    def component(self, name: str) -> str:
        """Return a component's name as the profile spells it."""
        if (found := name.strip().lower()) not in self.profile.components:
            hint = suggest(found, self.profile.components)
            raise BadInput(f"{self.file} has no component {name!r}", hint)
        return found
