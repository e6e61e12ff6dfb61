"""What a node does. Each public method of `Worker` is a task, and may be run more than once."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from sparkwheels import engines
from sparkwheels.builder import plan, run, store, usage
from sparkwheels.builder.budget import Budget, spare_memory
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import Target
from sparkwheels.builder.system import apt_packages
from sparkwheels.builder.usage import Usage
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu, parse_cpu
from sparkwheels.index.address import Address
from sparkwheels.lock.environments import BuildHost
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.recipes.base import Part
from sparkwheels.sources import Vault
from sparkwheels.util import files
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.workflows.ray.artifacts import ArtifactStore, PinnedSource

PREPARED = "prepared"
SHARED_BY_PARTS = ("src", "inputs", "site", "home")  # What listing the parts leaves behind.


@dataclass(frozen=True)
class BuildOrder:
    """What the driver tells workers. It includes patches, and names other files by key or hash."""

    run: str
    version: str
    index: Address
    profile: LoadedProfile
    cpu: Cpu
    engine: str
    base: str
    python: str
    offline: bool
    targets: Mapping[str, Target]
    costs: dict[str, tuple[int, float]]


@dataclass(frozen=True)
class PartSummary:
    """What the driver needs to know to schedule a part."""

    name: str
    key: str
    costs: Sequence[tuple[int, float]]


@dataclass(frozen=True)
class Worker:
    order: BuildOrder
    home: Home
    budget: Budget  # For the whole node, because its tasks share one memory ledger.

    def cross_compiling_problem(self) -> str | None:
        """Say why this node cannot build for the order's CPU at full speed, or return None."""
        if self.order.cpu == parse_cpu():
            return None
        try:
            if self._host.engine.has_native_tools:
                return None
        except Failure as failure:
            return f"{failure.message}. {failure.hint}"
        return f"it has no native compilers for {self.order.cpu}"

    def check_node(self) -> tuple[int, list[PinnedSource]]:
        """Check that this node can take part. Return its spare memory and missing sources."""
        if (ours := version("sparkwheels")) != self.order.version:
            message = f"it has sparkwheels {ours}, and the driver has {self.order.version}"
            raise Failure(message, "Install the same version on every node.")
        try:
            self._artifacts.health  # noqa: B018
        except Unreachable as failure:
            raise Failure(
                failure.message,
                "Workers need an index that they can reach: start it with `sparkwheels index.up "
                "--host ADDRESS`, at an address of the cluster's network.",
            ) from None
        for target in self.order.targets.values():
            self._require_same_key(target)
        usage.add_costs(self.home, self.order.costs)
        return spare_memory(), self._missing_sources()

    def list_parts(self, component: str) -> list[PartSummary]:
        parts = self._parts(component)
        return [PartSummary(part.name, part.kept.name, part.costs) for part in parts]

    def build_part(self, component: str, summary: PartSummary) -> Usage:
        part = next((p for p in self._parts(component) if p.kept.name == summary.key), None)
        if part is None:
            message = f"{component}: this node derives another key for {summary.name}"
            raise Failure(message, "Install the same version of sparkwheels on every node.")
        target = self.order.targets[component]
        job = self._job(target, summary.key)
        job.log = self.home.logs / f"{summary.key}.log"
        shared = (job.root.with_name(target.key) / name for name in SHARED_BY_PARTS)
        job.mounts = {folder.name: folder for folder in shared if folder.exists()}
        with self.home.exclusive(summary.key, f"building {summary.name}"):
            files.remove(job.root)
            if not part.kept.exists():
                part.build(job)
            used = Usage.read(job.root)
            for leftover in (job.root, job.log):
                files.remove(leftover)
        usage.save_costs(self.home, used)
        self._artifacts.upload_artifact(summary.key, part.kept)
        return used

    def build(self, component: str) -> store.Result:
        target = self.order.targets[component]
        with self.home.exclusive(target.key, f"building {component}"):
            if not (result := store.find(self.home, target, verify=True)):
                job = self._prepared(component)
                for part in target.recipe.parts(job):
                    if not part.kept.exists():
                        self._artifacts.receive_part(part.kept)
                (job.root / PREPARED).unlink()  # If this is cut short, the next try starts afresh.
                result = run.build_one(job)
        self._artifacts.upload_wheel(result)
        return result

    def clean_up(self) -> None:
        shutil.rmtree(self.home.work / self.order.run, ignore_errors=True)

    @cached_property
    def _host(self) -> BuildHost:
        order, base = self.order, self.order.profile.settings.base
        apt = apt_packages(order.profile.settings)
        engine = engines.builder(
            self.home, order.engine, order.cpu, order.base, apt, offline=order.offline
        )
        # Sources come from the driver, never from upstream.
        return BuildHost(Vault(self.home, offline=True), engine, order.cpu, base)

    def _job(self, target: Target, folder: str) -> Job:
        """Return a job under this run's own folder, since a node may be the driver's host too."""
        root = self.home.work / self.order.run / folder
        return Job(self.order.profile, self._host, target, self.budget, root)

    @cached_property
    def _artifacts(self) -> ArtifactStore:
        return ArtifactStore(self.order.index, self.home)

    def _missing_sources(self) -> list[PinnedSource]:
        targets = self.order.targets.values()
        sources = [s for target in targets for s in target.sources() if not isinstance(s, Path)]
        if self._host.engine.has_native_tools:
            sources += (twin for target in targets for twin in target.twins.values())
        return [source for source in sources if not self._host.vault.has(source)]

    def _require_same_key(self, target: Target) -> None:
        recipe, host = target.recipe, self._host
        own = plan.platform_of(
            self.order.profile.settings, host, target.environment if recipe.compiles else None
        )
        own["recipe"] = plan.recipe_identity(recipe)
        theirs = {"cpu": host.cpu, **target.identity}  # A pure-Python wheel's key has none.
        if target.environment:  # Its wheels suit one Python, even if the key does not name it.
            own["python"], theirs["python"] = host.engine.toolchain.python, self.order.python
        differences = [
            f"{label} is {value}, not {theirs.get(label)}"
            for label, value in own.items()
            if value != theirs.get(label)
        ]
        if differences:
            raise Failure(
                f"its {host.engine.name} engine would not build {target.component} as key "
                f"{target.key}: {'; '.join(differences)}",
                "Use a container --engine, and give every node the same builder image: "
                "sources.export and sources.import carry it.",
            )

    def _parts(self, component: str) -> Sequence[Part]:
        job = self._prepared(component)
        return job.target.recipe.parts(job)

    def _prepared(self, component: str) -> Job:
        """Return a component's job. The first call on a node fetches inputs and lists parts."""
        target = self.order.targets[component]
        with self.home.exclusive(f"ray-{target.key}", f"preparing {component}"):
            if isinstance(target.source, Path):
                target = replace(target, source=self._tree(target))
            job = self._job(target, target.key)
            job.needed = {name: self._wheel(need) for name, need in target.all_needs().items()}
            if not (job.root / PREPARED).exists():
                for source in self._missing_sources():
                    self._artifacts.receive_source(self._host.vault, source)
                run.prepare(self._host, [job])
                target.recipe.parts(job)
                (job.root / PREPARED).touch()
        return job

    def _tree(self, target: Target) -> Path:
        tree = self.home.work / self.order.run / f"{target.key}-source"
        if not tree.exists():
            self._artifacts.receive_tree(f"{self.order.run} {target.key}", tree)
        if plan.content_of(tree) != target.identity["source"]:
            raise Failure(f"{target.source} changed as the build began", "Run this again.")
        return tree

    def _wheel(self, need: Target) -> Path:
        """Return a needed wheel exactly as the index has it, downloading it if need be."""
        name, key = need.locked.name, need.key
        if not (found := self._artifacts.find(name, key, self.order.cpu)):
            raise self._artifacts.lost(name)
        kept = self.home.wheels / key / found.filename
        with self.home.exclusive(f"ray-{key}-wheel", f"getting {name}"):
            if not kept.exists() or files.sha256(kept) != found.sha256:
                path = self.home.cache / "downloads" / kept.name
                self._artifacts.download(found, path)
                store.keep(self.home, path, sha256=found.sha256)
        return kept
