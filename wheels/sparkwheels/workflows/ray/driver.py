"""Turn targets into Ray tasks, and start each one when its dependencies are built."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from sparkwheels import index
from sparkwheels.builder import run, store, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.fetch import fetch_wheel, fetch_wheels
from sparkwheels.builder.job import Job
from sparkwheels.builder.parts import verify
from sparkwheels.builder.plan import Target
from sparkwheels.builder.store import Result
from sparkwheels.builder.usage import Usage
from sparkwheels.core.home import Home
from sparkwheels.index import address, daemon
from sparkwheels.recipes.base import Recipe
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.workflows.pipeline import build_here
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.ray.artifacts import ArtifactStore
from sparkwheels.workflows.ray.cluster import Cluster, connected
from sparkwheels.workflows.ray.needs import LIGHT, needs_of
from sparkwheels.workflows.ray.worker import BuildOrder, PartSummary, Worker


def build_all(
    head: tuple[str, int],
    project: Project,
    targets: Sequence[Target],
    ready: Mapping[str, Result],
    budget: Budget,
) -> dict[str, Result]:
    """Build `targets` on the cluster. `budget` limits the components that must build here."""
    shared = shared_index(project.home)
    artifacts = ArtifactStore(shared, project.home)
    # Workers may have finished some for a run that was cut short.
    results = {**ready, **fetch_wheels(project.home, artifacts, targets, project.cpu)}
    if missing := [target for target in targets if target.component not in results]:
        with connected(*head):
            cluster = Cluster(_make_order(project, shared, missing))
            results |= asyncio.run(_Driver(project, artifacts, cluster, results, budget).build())
    return results


def shared_index(home: Home) -> address.Address:
    """Return the address of an index that the workers can reach."""
    if index.is_remote():
        return address.remote()
    if (server := daemon.running(home)) and server.options.is_shared:
        return address.Address(server.options.public_url, server.token)
    raise BadInput(
        "--ray needs an index that the workers can reach",
        "Run `sparkwheels index.up --host ADDRESS` here, with this host's address in the cluster, "
        f"or set {address.URL_VARIABLE}.",
    )


def _make_order(project: Project, shared: address.Address, targets: Sequence[Target]) -> BuildOrder:
    """Describe the build for the workers. Fetch and patch here first, so errors come early."""
    with project.home.scratch("ray") as folder:
        jobs = [Job(project.loaded, project.host, t, LIGHT, folder / t.key) for t in targets]
        run.prepare(project.host, jobs)
    return BuildOrder(
        run=f"{os.urandom(4).hex()}-ray",
        version=version("sparkwheels"),
        index=shared,
        profile=replace(project.loaded, file=Path("pins", f"{project.name}.toml")),
        cpu=project.cpu,
        engine=project.engine_choice,
        base=replace(project).base,  # A copy reads the lock again, which may now pin the base.
        python=project.engine.toolchain.python,
        offline=project.offline,
        targets={target.component: target for target in targets},
        costs=usage.known_costs(project.home),
    )


@dataclass
class _Driver:
    project: Project
    artifacts: ArtifactStore
    cluster: Cluster
    ready: Mapping[str, Result]
    budget: Budget
    builds: "dict[str, asyncio.Task[Result]]" = field(default_factory=dict)

    async def build(self) -> dict[str, Result]:
        await self._upload_inputs()
        targets = self.cluster.order.targets.values()
        # Tasks that need a whole node go first, while nodes are still empty.
        for target in sorted(targets, key=lambda target: not _needs_whole_node(target.recipe)):
            self.builds[target.component] = asyncio.create_task(self._build_component(target))
        watch = asyncio.create_task(self.cluster.watch())
        for ended in asyncio.as_completed([watch, *self.builds.values()]):
            await ended
            if all(build.done() for build in self.builds.values()):
                break
        results = {component: build.result() for component, build in self.builds.items()}
        await self.cluster.everywhere(Worker.clean_up)
        return results

    async def _upload_inputs(self) -> None:
        """Check the nodes, and upload to the index every input that one of them lacks."""
        cluster, order = self.cluster, self.cluster.order
        with console.progress("Examining the nodes"):
            await cluster.drop_unusable_nodes()
            answers = await cluster.everywhere(Worker.check_node)
        for node_id, node in cluster.nodes.items():
            spare_memory, _ = answers[node_id]
            budget = replace(node.budget, memory=min(node.budget.memory, spare_memory))
            cluster.nodes[node_id] = replace(node, budget=budget)
            console.say(f"Node {node.address}: {budget.jobs} CPU, {console.size(budget.memory)}")
        lacking = {source for _, sources in answers.values() for source in sources}
        with console.progress("Putting inputs into the index") as report:
            for done, source in enumerate(lacking):
                report(done, len(lacking))
                self.artifacts.send_source(self.project.vault, source)
            for target in order.targets.values():
                if isinstance(target.source, Path):
                    key = f"{order.run} {target.key}"
                    self.artifacts.send_tree(self.project.vault, key, target.source)
                for need in self.ready.keys() & target.all_needs():
                    self.artifacts.upload_wheel(self.ready[need])

    async def _build_component(self, target: Target) -> Result:
        home, cpu, name = self.project.home, self.project.cpu, target.component
        for need in self.builds.keys() & target.needs:
            await self.builds[need]
        if target.recipe.fetches_more:  # Workers have no network.
            return await self._build_here(target)
        start = time.monotonic()
        has_parts = target.recipe.has_parts or target.recipe.rewrites_ptx
        used = await self._build_parts(name) if has_parts else Usage()
        needs = self.cluster.smallest if _needs_whole_node(target.recipe) else LIGHT
        with console.progress(f"{name}: building"):
            built = await self.cluster.anywhere(needs, Worker.build, name)
        usage.save_costs(home, built.usage)
        result = store.find(home, target) or fetch_wheel(home, self.artifacts, target, cpu)
        if result is None:
            raise self.artifacts.lost(name)
        action = result.action if built.action == "cached" else built.action
        console.say(f"{name}: {action}")
        seconds = time.monotonic() - start
        return replace(result, action=action, seconds=seconds, usage=used + built.usage)

    async def _build_here(self, target: Target) -> Result:
        done = {name: build.result() for name, build in self.builds.items() if build.done()}
        args = self.project, [target], {**self.ready, **done}, self.budget
        try:
            result = (await asyncio.to_thread(build_here, *args))[target.component]
        except BaseException:
            self.project.engine.stop()
            raise
        await asyncio.to_thread(self.artifacts.upload_wheel, result)
        return result

    async def _build_parts(self, component: str) -> Usage:
        """Build the parts of a component that the index does not have yet."""
        with console.progress(f"{component}: listing parts"):
            parts, *_ = (await self.cluster.everywhere(Worker.list_parts, component)).values()
        for part in parts:
            if verify(kept := self.project.home.parts / part.key):
                self.artifacts.upload_artifact(part.key, kept)
        missing = [part for part in parts if not self.artifacts.find_artifact(part.key)]
        if len(missing) < len(parts):
            console.say(f"{component}: {len(parts) - len(missing)} parts are kept")
        total = Usage()
        with console.progress(f"{component}: compiling", "parts") as report:
            tasks = [asyncio.create_task(self._build_part(component, part)) for part in missing]
            for done, ended in enumerate(asyncio.as_completed(tasks), 1):
                total += await ended
                report(done, len(tasks))
        return total

    async def _build_part(self, component: str, part: PartSummary) -> Usage:
        needs = needs_of(part.costs, self.cluster.smallest)
        used = await self.cluster.anywhere(needs, Worker.build_part, component, part)
        usage.save_costs(self.project.home, used)
        return used


def _needs_whole_node(recipe: Recipe) -> bool:
    return recipe.compiles and not recipe.has_parts
