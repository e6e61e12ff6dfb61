"""The end of a run, for people and for programs."""

from typing import Any

from sparkindex.state import gpu_sentence
from sparkwheels import index
from sparkwheels.builder.usage import Usage
from sparkwheels.cli import hints
from sparkwheels.core.release import Release
from sparkwheels.util import console
from sparkwheels.workflows.pipeline import BuildOutcome
from sparkwheels.workflows.project import Project

SLOWEST_SHOWN = 3
FILE_NAME_WIDTH = 55  # What its time and memory leave of 80 columns.


def as_data(project: Project, run: BuildOutcome) -> dict[str, Any]:
    used = _usage(run)
    return {
        "release": run.release and run.release.id,
        "profile": project.name,
        "engine": project.engine.name,
        "promoted": run.promoted,
        "install": index.install_line(project.home, project.name),
        "install_recipe": run.release and index.install_recipe(project.home, run.release),
        "wheels": [
            {**r.wheel.model_dump(), "path": str(r.path), "action": r.action, "seconds": r.seconds}
            for r in run.results.values()
        ],
        "audit": run.release and run.release.audit,
        "seconds": run.seconds,
        "compiles": {
            "files": len(used.compiles),
            "cpu_seconds": used.cpu_seconds,
            "wall_seconds": used.wall_seconds,
            "peak_memory": used.peak_memory,
            "ccache_hits": used.hits,
            "ccache_misses": used.misses,
            "slowest": [
                slow.model_dump(include={"file", "seconds", "memory"})
                for slow in used.slowest(SLOWEST_SHOWN)
            ],
        },
    }


def as_text(project: Project, run: BuildOutcome) -> list[console.Printable]:
    rows = [
        (
            r.wheel.name,
            r.wheel.version.partition("+")[0],
            r.action,
            console.size(r.wheel.size),
            r.wheel.origin,
        )
        for r in run.results.values()
    ]
    notes = [f"{name}: {note}" for name, r in run.results.items() for note in r.wheel.notes]
    paragraphs = [
        [*notes, *(_accepted(run.release) if run.release else ())],
        _costs(run),
        _gpu_verdict(project, run),
        [hints.with_user_flags(line) for line in _next_step(project, run)],
    ]
    table = console.table(("wheel", "version", "action", "size", "holds"), rows)
    return [table, *("\n" + "\n".join(lines) for lines in paragraphs if lines)]


def _usage(run: BuildOutcome) -> Usage:
    return sum((result.usage for result in run.results.values()), Usage())


def _accepted(release: Release) -> list[str]:
    findings: Any = release.audit.get("findings", [])
    lines = []
    for reason in dict.fromkeys(finding["accepted"] for finding in findings):
        lines += [f"Accepted: {reason}"]
        lines += [f"  {finding['id']}" for finding in findings if finding["accepted"] == reason]
    return lines


def _costs(run: BuildOutcome) -> list[str]:
    used, lines = _usage(run), []
    if run.seconds:
        stages = (f"{name} {console.duration(seconds)}" for name, seconds in run.seconds.items())
        lines += [f"Time: {', '.join(stages)}."]
    if used.compiles:
        cost = (
            f"{console.duration(used.cpu_seconds)} of CPU, at most {console.size(used.peak_memory)}"
        )
        calls = used.hits + used.misses
        rate = (
            f"ccache hit {used.hits} of {calls} ({used.hits / calls:.0%})" if calls else "no ccache"
        )
        lines += [f"Compilers: {len(used.compiles)} files, {cost}; {rate}."]
    for slow in used.slowest(SLOWEST_SHOWN):
        name = console.shorten(slow.file.rpartition("/")[2], FILE_NAME_WIDTH)
        lines += [f"  {console.duration(slow.seconds):>11}  {console.size(slow.memory):>8}  {name}"]
    return lines


def _gpu_verdict(project: Project, run: BuildOutcome) -> list[str]:
    """Say whether a release that has kernels has run on a GPU."""
    wheels: Any = run.release.audit.get("wheels", {}) if run.release else {}
    if not run.release or not any(wheel["compiled"] for wheel in wheels.values()):
        return []
    state = index.release_state(project.home, project.name, run.release.id)
    return [gpu_sentence(state)] if state else []


def _next_step(project: Project, run: BuildOutcome) -> list[str]:
    release, profile = run.release, f"--profile {project.name}"
    if release is None:
        missing = ", ".join(name for name in project.profile.components if name not in run.results)
        return [f"Not published: a release is a whole set. `wheels.all {profile}` adds {missing}."]
    if not run.promoted:
        return [
            f"Release {release.id} is staged, not promoted. To test it further and promote it:",
            f"  sparkwheels wheels.smoke {profile} --release {release.id} --promote",
        ]
    if release.images_only:
        return [f"Release {release.id} is live. It needs its base, so run `image.build {profile}`."]
    return [
        f"Release {release.id} is live. To install it on a host:",
        *(f"  {line}" for line in index.install_recipe(project.home, release)),
        *filter(None, [index.serving_hint(project.home)]),
    ]
