"""Say what a build would do now, why, and what it would cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sparkwheels import index
from sparkwheels.builder import store
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.estimate import Estimate, estimate
from sparkwheels.builder.plan import Target, plan
from sparkwheels.index import address
from sparkwheels.lock import environments
from sparkwheels.lock.model import Lock
from sparkwheels.util import console
from sparkwheels.workflows.building.alternatives import naming_alternatives
from sparkwheels.workflows.pins.locking import current_lock, reread_metadata
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class PlannedWheel:
    target: Target
    action: Literal["cached", "fetch", "build"]
    why: Sequence[str] = ()


@dataclass(frozen=True)
class Forecast:
    wheels: Sequence[PlannedWheel]
    estimate: Estimate


def forecast(project: Project, budget: Budget, locked: bool = False) -> Forecast:
    """Plan a build. A lock file that is out of date is left as it is."""
    with naming_alternatives(project):
        lock = current_lock(project, locked=locked, overwrite=False)
        wheels = _plan_wheels(project, lock)
        unbuilt = [wheel.target.component for wheel in wheels if wheel.action == "build"]
        if unbuilt and not locked:
            reread = reread_metadata(project, lock, unbuilt)
            if reread != lock:
                lock, wheels = reread, _plan_wheels(project, reread)
    if project.profile.models:
        from sparkwheels.workflows.models.lock_models import stale_models

        for model in stale_models(project, lock):
            console.warn(f"a build will ask vLLM about {model}, and may add to the jit-cache")
    to_build = [wheel.target for wheel in wheels if wheel.action == "build"]
    runtime = environments.wheels_for(project.host, lock.runtime.packages) if to_build else ()
    costs = estimate(project.loaded, project.host, to_build, budget, runtime, count_parts=True)
    return Forecast(wheels, costs)


def _plan_wheels(project: Project, lock: Lock) -> list[PlannedWheel]:
    targets = plan(project.loaded, project.host, lock)
    return [_plan_wheel(project, target) for target in targets.values()]


def _plan_wheel(project: Project, target: Target) -> PlannedWheel:
    if store.find(project.home, target):
        return PlannedWheel(target, "cached")
    if index.find_wheel(project.home, target.locked.name, target.key, project.cpu):
        holder = address.remote().url if index.is_remote() else "this host's index"
        return PlannedWheel(target, "fetch", [f"{holder} has it"])
    if cache := project.caches.holder(target.key):
        return PlannedWheel(target, "fetch", [f"{cache} has it"])
    why = store.reasons(project.home, target)
    if similar := project.caches.most_similar(target.locked.name, target.identity, target.platform):
        why = [f"a cache has {len(similar[1].parts)} kept parts, so less may be compiled", *why]
    return PlannedWheel(target, "build", why)
