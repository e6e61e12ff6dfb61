"""Export and import everything that a profile needs on a machine with no internet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkwheels import profile
from sparkwheels.builder import run
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.job import Job
from sparkwheels.builder.plan import plan
from sparkwheels.core.home import Home
from sparkwheels.core.pins import Source, UrlPin
from sparkwheels.core.platforms import PLATFORMS, PYTHONS
from sparkwheels.engines.choose import container_program
from sparkwheels.engines.commands import EngineClient
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.image.build import system_layers
from sparkwheels.lock import file as lock_file
from sparkwheels.lock.model import Lock, inputs_of, source_of
from sparkwheels.sources import Vault, bundle, redact_url, select_wheels
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.urls import hide_passwords
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project


@dataclass(frozen=True)
class Imported:
    intake: bundle.Intake
    written: list[Path]
    kept: list[Path]  # The workspace has these already, with other content.


def export_bundle(
    project: Project, path: Path, pythons: Sequence[str], images: bool
) -> bundle.BundleContents:
    if unknown := sorted(set(pythons) - set(PYTHONS)):
        raise BadInput(f"locks do not hold for Python {unknown[0]}", f"Use {', '.join(PYTHONS)}.")
    if path.is_dir():
        raise BadInput(f"{path} is a directory", "Name the file to write, such as bundle.tar.")
    lock = current_lock(project)
    owners = _pinned(project, lock, pythons or [project.engine.toolchain.python])
    project.vault.fetch_all(owners, owners)
    sources = [*owners, *_fetched_by_recipes(project, lock)]
    for local in (source for source in owners if isinstance(source, Path)):
        console.warn(f"{local} is a local project: copy it to the other machine yourself")
    for local in project.profile.image.local_files().values():
        console.warn(f"{local} goes into the image: copy it to the other machine yourself")
    with project.home.scratch("export") as folder:
        archive = folder / bundle.IMAGES
        tags = _save_images(project, archive) if images else []
        details = {"profile": project.name, "platform": PLATFORMS[project.cpu], "images": tags}
        workspace = _workspace(project, lock)
        return bundle.write(
            path, project.vault, sources, workspace, archive if tags else None, **details
        )


def import_bundle(
    home: Home, path: Path, directory: Path, engine: str, overwrite: bool
) -> Imported:
    def load_images(archive: Path) -> None:
        try:
            program = container_program(engine)
        except Failure as failure:
            console.warn(f"the images were not loaded: {failure.message}")
            return
        EngineClient(program).load(archive)

    intake = bundle.read(path, Vault(home, offline=True), load_images)
    done = Imported(intake, [], [])
    for name, data in intake.workspace.items():
        if not (file := directory / name).exists() or (overwrite and not _same(file, data)):
            files.save(file, data)
            done.written.append(file)
        elif not _same(file, data):
            done.kept.append(file)
    return done


def _pinned(project: Project, lock: Lock, pythons: Sequence[str]) -> dict[Source, str]:
    """Return every pinned source, paired with its component's name."""
    cpu, glibc = project.cpu, project.engine.toolchain.glibc
    owners: dict[Source, str] = {}
    for python in pythons:
        for environment in lock.environments():
            wheels = select_wheels(environment.packages, cpu, python, glibc)
            owners |= dict.fromkeys(wheels, "dependencies")
        for name, component in lock.components.items():
            source = source_of(project.profile.components[name], component.source, cpu, python)
            inputs = inputs_of(component, cpu, python).values()
            owners |= dict.fromkeys([*filter(None, [source]), *inputs], name)
    for download in project.profile.image.downloads().values():
        owners[UrlPin(url=redact_url(download.url), sha256=download.sha256)] = "the image"
    return owners


def _fetched_by_recipes(project: Project, lock: Lock) -> list[Source]:
    """Run the recipes' own downloads, and return what they asked the vault for."""
    project.vault.asked.clear()
    for target in plan(project.loaded, project.host, lock).values():
        if target.recipe.fetches_more:
            with project.home.exclusive(target.key, f"building {target.component}"):
                job = Job(project.loaded, project.host, target, Budget.choose())
                run.prepare(project.host, [job])
                files.remove(job.root)
    return list(project.vault.asked)


def _save_images(project: Project, archive: Path) -> list[str]:
    """Save the base, builder and system images, which cannot be made offline."""
    engine = project.engine
    if not isinstance(engine, ContainerEngine):
        return []
    base, system = system_layers(project.profile, project.host, project.base)
    tags = [base, engine.image, system]
    with console.progress("Saving images"):
        engine.client.save(tags, archive)
    return tags


def _workspace(project: Project, lock: Lock) -> dict[str, bytes]:
    workspace = project.workspace
    found = {f"pins/{project.file.stem}.lock": lock_file.dumps(lock).encode()}
    for path in profile.lineage(workspace, project.name):
        found[f"pins/{path.name}"] = hide_passwords(files.read_text(path)).encode()
    return found | project.patch_files()


def _same(file: Path, data: bytes) -> bool:
    if file.suffix.lower() == ".toml":
        return hide_passwords(files.read_text(file)).encode() == data
    return file.read_bytes() == data
