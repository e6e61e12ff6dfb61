import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.tasks import Task

from sparkwheels.cli.background import detached
from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.flags import ProjectFlags
from sparkwheels.core.home import Home
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number

if TYPE_CHECKING:
    from sparkwheels.workflows.project import Project

BUILD_HELP = {
    "jobs": "The most compilers at once (default: one for each core).",
    "memory": "The most memory for them, like 64G (default: what is free, less a reserve).",
    "ray": "Build on the Ray cluster whose head is at this HOST:PORT.",
    "locked": "Fail if the lock is stale, and never write it.",
    "promote": "Whether the release goes live once it has passed smoke.",
    "ignore_disk": "Build even if the disk looks too small.",
    "gpu": "Whether smoke uses the GPU, if that has room.",
    "timeout": "Seconds for each smoke check (default: its own).",
    "detach": "Build in the background, even after you log out; wheels.attach follows it.",
    "component": "The component to build, or to take from another source.",
    "git": "For this build only: another repository.",
    "ref": "For this build only: another branch, tag or commit.",
    "path": "For this build only: a local checkout, uncommitted edits included.",
    "sdist": "For this build only: another source release, like vllm==0.33.0.",
}


@dataclass(frozen=True)
class PlanFlags(ProjectFlags):
    """The flags that wheels.plan shares with the tasks that build."""

    locked: bool = False
    jobs: str = ""
    memory: str = ""
    git: str = ""
    ref: str = ""
    path: str = ""
    sdist: str = ""

    @property
    def source(self) -> dict[str, str]:
        """The settings that replace a component's source, for this run only."""
        given = {"git": self.git, "ref": self.ref, "path": self.path, "sdist": self.sdist}
        source = {key: value for key, value in given.items() if value}
        for key, value in source.items():
            if key == "path" or (key == "git" and Path(value).is_dir()):
                source[key] = str(Path(value).expanduser().resolve())
        return source

    def refuse_unused(self, component: str) -> None:
        if component and not self.source:
            message = "here --component goes only with --git, --ref, --path or --sdist"
            raise BadInput(message, "To build one component, run wheels.build.")

    def with_source(self, project: "Project", component: str) -> "Project":
        """Return the project with `source` applied to a component."""
        if not self.source:
            return project
        if not component:
            raise BadInput("which component?", "Name it with --component.")
        from sparkwheels.workflows.pins.update_pins import with_followers

        project = self.open_project({"components": {component: self.source}})
        return project if self.locked else with_followers(project, component)


def _builds(name: str, summary: str, default: str, chosen: Callable[[str, str], bool]) -> Task[Any]:
    """Make a build task. `chosen(name, --component)` says whether it builds that component."""

    def build(
        flags: PlanFlags,
        promote: bool = True,
        ray: str = "",
        component: str = default,
        detach: bool = False,
        ignore_disk: bool = False,
        gpu: bool = True,
        timeout: str = "0",
    ) -> Outcome:
        from sparkwheels.builder.budget import Budget
        from sparkwheels.cli.views import build_summary
        from sparkwheels.workflows import pipeline
        from sparkwheels.workflows import ray as spread

        if ray and (flags.jobs or flags.memory):
            hint = "Limit each node with `ray start --num-cpus N --memory BYTES`."
            raise BadInput("--jobs and --memory do not go with --ray", hint)
        seconds = whole_number("--timeout", timeout)
        budget = Budget.choose(flags.jobs, flags.memory)
        builder = spread.builder(ray) if ray else None
        project = flags.open_project()
        component = component and project.component(component)
        if name == "wheels.all":
            flags.refuse_unused(component)
        elif not component:
            raise BadInput("which component?", "Name it with --component.")
        if detach:
            return detached(project.name)
        project = flags.with_source(project, component)
        only = [other for other in project.profile.components if chosen(other, component)]
        request = pipeline.BuildRequest(
            budget, only, flags.locked, promote, builder, ignore_disk, gpu, smoke_seconds=seconds
        )
        run = pipeline.run(project, request)
        return Outcome(build_summary.as_data(project, run), build_summary.as_text(project, run))

    build.__doc__ = summary
    return command(name, **BUILD_HELP)(build)


def _family(name: str, component: str) -> bool:
    return name == component or name.startswith(f"{component}-")


build_all = _builds(
    "wheels.all", "Build what is missing, prove it, publish it.", "", lambda *_: True
)
build_one = _builds("wheels.build", "Build one --component, and what it needs.", "", str.__eq__)
vllm = _builds("wheels.vllm", "Build vLLM.", "vllm", _family)
flashinfer = _builds("wheels.flashinfer", "Build FlashInfer and its caches.", "flashinfer", _family)
triton = _builds("wheels.triton", "Build Triton.", "triton", _family)


@command("wheels.plan", **BUILD_HELP)
def plan(flags: PlanFlags, component: str = "") -> Outcome:
    """Say what would be repacked or compiled, why, and how much time and disk that takes."""
    from sparkwheels.builder.budget import Budget
    from sparkwheels.cli.views import plan as view
    from sparkwheels.workflows.building import forecast

    budget = Budget.choose(flags.jobs, flags.memory)
    project = flags.open_project()
    component = component and project.component(component)
    flags.refuse_unused(component)
    project = flags.with_source(project, component)
    found = forecast.forecast(project, budget, flags.locked)
    return Outcome(view.as_data(found), view.as_text(found))


@command(
    "wheels.prune",
    keep="Releases to keep of each profile, besides the promoted one (default: 3).",
    days="Keep other wheels and caches used this recently (default: 14). 0 empties ccache too.",
    dry_run="Only say what would go.",
)
def prune(keep: str = "3", days: str = "14", dry_run: bool = False) -> Outcome:
    """Free disk: old releases, their wheels and images, and stale caches."""
    from sparkwheels.workflows.housekeeping.prune import prune

    kept, recent = whole_number("--keep", keep), whole_number("--days", days)
    home = Home.find()
    done = prune(home, kept, recent, dry_run)
    total = sum(done.sizes.values())
    lines = [*(f"release {name}" for name in done.releases), *(f"image {t}" for t in done.images)]
    lines += [f"volume {name}" for name in done.volumes]
    folders: Counter[str] = Counter()
    for path, size in done.sizes.items():
        folders[os.path.relpath(path.parent, home.root)] += size
    lines += [f"{console.size(size):>9}  in {name}" for name, size in folders.most_common() if size]
    verb = "Would free" if dry_run else "Freed"
    data = {"dry_run": dry_run, "bytes": total, "releases": done.releases, "images": done.images}
    return Outcome(
        data | {"volumes": done.volumes, "paths": list(done.sizes)},
        [*lines, f"{verb} {console.size(total)}. wheels.disk shows what else takes space."],
    )
