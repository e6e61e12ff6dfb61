from pathlib import Path

from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.flags import ProjectFlags
from sparkwheels.core.home import Home
from sparkwheels.util import console


@command(
    "sources.export",
    file="The bundle to write, such as bundle.tar.",
    python="Carry wheels for this Python (default: the engine's). Repeat it for more.",
    no_images="Leave out the container images.",
)
def export(
    file: str, flags: ProjectFlags, python: tuple[str, ...] = (), no_images: bool = False
) -> Outcome:
    """Write one file with all that the profile needs to build on a machine with no internet."""
    from sparkwheels.workflows.pins.offline_bundle import export_bundle

    path = Path(file).expanduser()
    project = flags.open_project()
    with project.home.in_use():
        contents = export_bundle(project, path, python, not no_images)
    size = path.stat().st_size
    counts = {"commits": contents.commits, "files": contents.files, "images": contents.images}
    held = ", ".join(f"{kind} {len(items)}" for kind, items in counts.items())
    return Outcome(
        {"path": path, "size": size} | contents.model_dump(mode="json"),
        [
            f"Wrote {path} for {contents.platform} ({console.size(size)}): {held}.",
            f"On the other machine, run `sparkwheels sources.import {path.name}`.",
        ],
    )


@command(
    "sources.import",
    file="A bundle from sources.export.",
    overwrite="Replace profiles, locks and patches here that differ from the bundle's.",
)
def import_(file: str, overwrite: bool = False, engine: str = "auto") -> Outcome:
    """Verify a bundle into the vault, and put its profile, lock and patches in this directory."""
    from sparkwheels import engines
    from sparkwheels.workflows.pins.offline_bundle import import_bundle

    engines.check_choice(engine)
    done = import_bundle(Home.find(), Path(file).expanduser(), Path(), engine, overwrite)
    contents = done.intake.contents
    for path in done.kept:
        console.warn(f"{path} differs from the bundle's, and was kept; --overwrite replaces it")
    total = len(contents.commits) + len(contents.files)
    flags = f"--profile {contents.profile} --platform {contents.platform} --offline"
    data = {"profile": contents.profile, "platform": contents.platform, "added": done.intake.added}
    return Outcome(
        data | {"written": done.written, "kept": done.kept},
        [
            f"Added {done.intake.added} of {total} commits and files; the vault had the rest.",
            *(f"Wrote {path}" for path in done.written),
            f"Build with `sparkwheels wheels.all {flags}`.",
        ],
    )
