"""The results of the tasks that write and read exports, each as data and as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sparkindex.state import gpu_sentence
from sparkwheels import index
from sparkwheels.cli import hints
from sparkwheels.cli.command import Outcome
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.exports.catalog import LARGE_FILES
from sparkwheels.util import console
from sparkwheels.workflows.exports.definition import PULLED_PREFIX

if TYPE_CHECKING:
    from sparkwheels.workflows.exports.export import ExportOutcome, ExportRequest
    from sparkwheels.workflows.exports.pull import PullOutcome
    from sparkwheels.workflows.exports.reproduce import Rebuild


def exported(release: Release, request: "ExportRequest", done: "ExportOutcome") -> Outcome:
    large = [path for path in done.written if path.startswith(f"{LARGE_FILES}/")]
    data = {
        "release": release.id,
        "profile": release.profile,
        "cpu": release.cpu,
        "directory": request.directory,
        "key": done.key,
        "files_url": done.files_url or None,
        "written": list(done.written),
        "bytes": sum(done.written.values()),
        "parts": done.parts,
        "dependencies": {"linked": done.linked, "copied": done.copied},
    }
    wheels = len(release.wheels) + len(release.other_pythons)
    lines = [
        f"The export promotes release {release.id} of {release.profile}, for {release.cpu}.",
        f"Wheels: {wheels}. Kept parts: {done.parts}. "
        f"Dependencies: {done.linked} linked, {done.copied} copied.",
        f"Wrote {len(done.written)} files, {console.size(sum(done.written.values()))}."
        if done.written
        else "Nothing has changed.",
    ]
    if large and done.files_url:
        lines += [f"Before the rest, upload what is in {LARGE_FILES}/ to:", f"  {done.files_url}"]
    lines += [
        "Serve the directory at any URL. Others then run:",
        f"  sparkwheels index.pull URL --profile {release.profile} --key {done.key}",
    ]
    return Outcome(data, ["\n".join(lines)])


def pulled(home: Home, done: "PullOutcome") -> Outcome:
    release = done.release
    here = index.release_state(home, release.profile, release.id)
    theirs: Any = done.exported.model_dump(include={"smoke", "gpus"})
    recipe = index.install_recipe(home, release)
    data = {
        "release": release.id,
        "profile": release.profile,
        "cpu": release.cpu,
        "source": done.export.location,
        "key": done.export.key,
        "changed": done.is_new,
        "promoted": done.promoted,
        "wheels": [wheel.model_dump() for wheel in release.wheels],
        "smoke": index.smoke_depth(home, release.profile, release.id),
        "publisher": theirs,
        "install_recipe": recipe,
        "seconds": done.seconds,
    }
    if not done.is_new:
        return Outcome(data, [f"Release {release.id} of {release.profile} is live already."])
    rows = [(w.name, w.version.partition("+")[0], console.size(w.size)) for w in release.wheels]
    times = (f"{name} {console.duration(seconds)}" for name, seconds in done.seconds.items())
    lines = [
        f"At its publisher: {gpu_sentence(theirs)}",
        *([f"Here: {gpu_sentence(here)}"] if here else []),
        f"Time: {', '.join(times)}.",
        f"To build on it, extend the profile {PULLED_PREFIX}{release.profile}.",
        "",
    ]
    if not done.promoted:
        lines += [f"Release {release.id} is staged, not promoted."]
    elif release.images_only:
        lines += [f"Release {release.id} is live. It needs its base, so build its image:"]
        lines += ["  sparkwheels image.build"]
    else:
        lines += [
            f"Release {release.id} is live. To serve a model:",
            "  sparkwheels models.serve MODEL",
        ]
        lines += ["To install it on a host:", *(f"  {line}" for line in recipe)]
        lines += filter(None, [index.serving_hint(home)])
    text = "\n".join(map(hints.with_user_flags, lines))
    return Outcome(data, [console.table(("wheel", "version", "size"), rows), "", text])


def reproduced(release: Release, results: Sequence["Rebuild"]) -> Outcome:
    wheels = [
        {
            "component": result.wheel.component,
            "identical": not result.rebuilt,
            "published": result.wheel.sha256,
            "rebuilt": result.sha256,
            "different_files": result.different_files,
            "path": result.rebuilt,
        }
        for result in results
    ]
    lines = []
    for result in results:
        verdict = "DIFFERS" if result.rebuilt else f"identical (sha256 {result.sha256[:16]})"
        lines += [f"{result.wheel.component}: {verdict}"]
        if result.rebuilt:
            lines += [f"  {console.listing(result.different_files)}"]
            lines += ["  The rebuilt wheel is kept:", f"  {result.rebuilt}"]
    identical = not any(result.rebuilt for result in results)
    data = {"release": release.id, "identical": identical, "wheels": wheels}
    return Outcome(data, ["\n".join(lines)], ok=identical)
