"""What a build would do now, and why."""

from contextlib import nullcontext
from typing import Any

from sparkwheels import index
from sparkwheels.build import store
from sparkwheels.lock import refresh
from sparkwheels.plan import plan
from sparkwheels.project import Project
from sparkwheels.reach import naming_alternatives


def forecast(project: Project, locked: bool = False) -> list[dict[str, Any]]:
    with naming_alternatives(project):
        targets = plan(project, refresh.current(project, locked=locked))
    rows = []
    with index.connect(project.home) if index.is_remote() else nullcontext() as remote:
        for name, target in targets.items():
            if store.find(project.home, target):
                action, why = "cached", []
            elif remote and remote.find(target.locked.name, target.key, project.cpu):
                action, why = "fetch", [f"{remote.url} has it"]
            else:
                action, why = "build", store.reasons(project.home, target)
            row = {"component": name, "version": target.version, "key": target.key}
            rows.append({**row, "action": action, "why": why, "inputs": target.identity})
    return rows
