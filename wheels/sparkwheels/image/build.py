"""Make a release's runtime image, and tag it once smoke has passed in it."""

import html
import json
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels import engines, files, index, process
from sparkwheels.engines import base_image, container, layers
from sparkwheels.engines.base import INSIDE
from sparkwheels.errors import Failure
from sparkwheels.image import naming, orders
from sparkwheels.lock import refresh
from sparkwheels.pins import PackageFile
from sparkwheels.project import Project
from sparkwheels.release import Release
from sparkwheels.smoke import run as smoke
from sparkwheels.smoke.checks import Outcome, Scope
from sparkwheels.smoke.install import grant_access, hashed

SYSTEM_PACKAGES = ("ca-certificates", "python3")
MOUNT = "/run/sparkwheels"
NO_STEPS = {"inherit": False, "uninstall": (), "toolkit": False, "unhashed": ()}


@dataclass(frozen=True)
class Image:
    program: str
    tags: tuple[str, ...]
    size: int
    outcomes: list[Outcome]  # Empty if this very image had passed before.
    smoke_seconds: float


def build(project: Project, release: Release, tags: list[str], scope: Scope | None = None) -> Image:
    """With a `scope`, the image is tested that far even if it has passed before."""
    program = engines.container_program(project.engine_choice)
    project = replace(project, engine_choice=program)
    _require_fit(project, release)
    own_tag = naming.tag(release.profile, release.id)
    with project.home.in_use(), index.connect(project.home, project.vault.upstream) as client:
        lower, image = _layers(project, client, release)
        before, now = (container.inspect(program, name) or {} for name in (own_tag, image))
        outcomes, start = [], time.monotonic()
        if scope or before.get("Id") != now["Id"]:
            engine = container.ContainerEngine(program, project.cpu, lambda: image)
            engine.toolchain = project.engine.toolchain
            cache = project.home.cache / "smoke" / lower.rpartition(":")[2]
            toolkit = orders.cuda_home(project, release)
            outcomes = smoke.in_image(
                project, engine, release, scope or Scope(slow=True), toolkit, cache
            )
            smoke.record(client, release, outcomes)
        seconds = time.monotonic() - start
    names = tuple(dict.fromkeys([own_tag, *tags]))
    for name in names:
        process.run([program, "tag", image, name])
    size = process.run([program, "image", "inspect", "--format={{.Size}}", image])
    return Image(program, names, int(size), outcomes, seconds)


def usual_tags(project: Project, release: Release, is_default: bool) -> list[str]:
    """The tags that follow the promoted release."""
    live = index.promoted(project.home, project.name, project.cpu)
    if not live or live.id != release.id:
        return []
    community = naming.COMMUNITY_TAG if is_default else ""
    return list(filter(None, [naming.tag(project.name), project.profile.image.tag, community]))


def _require_fit(project: Project, release: Release) -> None:
    rebuild = f"Run wheels.all --profile {project.name} --engine {project.engine.name}."
    if release.base != project.profile.base.image:
        raise Failure(f"release {release.id} is for the base {release.base}", rebuild)
    python, theirs = project.engine.toolchain.python, "cp" + release.python.replace(".", "")
    if python != release.python and any(
        f"-{theirs}-{theirs}-" in w.filename for w in release.wheels
    ):
        message = f"release {release.id} is for Python {release.python}, and the image has {python}"
        raise Failure(message, rebuild)


def _layers(project: Project, client: index.Index, release: Release) -> tuple[str, str]:
    """The tags of the layer under the last, and of the last."""
    home, program, cpu = project.home, project.engine.name, project.cpu
    base = base_image.obtain(home, program, cpu, project.base, offline=project.offline)
    apt = layers.apt_layer([*SYSTEM_PACKAGES, *project.profile.image.apt])
    system = layers.add_layer(home, program, cpu, base, apt)
    first = orders.dependencies(project, refresh.current(project), release)
    second = orders.libraries(project, release)
    last = orders.top(project, release, container.image_path(program, base), list(second.files))
    lower = _add(project, client, release, _add(project, client, release, system, first), second)
    return lower, _add(project, client, release, lower, last)


def _add(
    project: Project, client: index.Index, release: Release, parent: str, order: orders.Order
) -> str:
    home, program = project.home, project.engine.name
    scripts = [INSIDE / "furnish.py", INSIDE / "cuda_home.py"]
    trimming = project.profile.image.model_dump(include={"remove", "strip"})
    content = [
        [wheel.sha256 for wheel in order.wheels],
        {at: x.hex() if isinstance(x, bytes) else files.sha256(x) for at, x in order.files.items()},
        [trimming, order.steps, *map(files.sha256, scripts)],
    ]
    argv = ["python3", "-B", f"{MOUNT}/furnish.py"]
    labels = {naming.LAYER_LABEL: "runtime", **order.labels}
    layer = layers.Layer(order.label, argv, content, env=order.env, labels=labels)
    if container.inspect(program, tag := layers.layer_tag(program, parent, layer)):
        return tag
    home.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.work, prefix="layer-") as name:
        folder = Path(name)
        for path in scripts:
            files.link_or_copy(path, folder / path.name)
        for number, source in enumerate(order.files.values()):
            if isinstance(source, bytes):
                (folder / str(number)).write_bytes(source)
            else:
                files.link_or_copy(source, folder / str(number))
        (folder / "requirements.txt").write_text(hashed(order.wheels))
        (folder / "links.html").write_text(_links(project, client, order))
        places = {place: str(number) for number, place in enumerate(order.files)}
        access = grant_access(client, release, folder, MOUNT)
        steps = {**NO_STEPS, **trimming, **order.steps, "files": places, "access": access}
        (folder / "order.json").write_text(json.dumps(steps))
        return layers.add_layer(
            home, program, project.cpu, parent, replace(layer, mounts={MOUNT: folder})
        )


def _links(project: Project, client: index.Index, order: orders.Order) -> str:
    """Dependencies go from the vault to the index, so they need not cross the internet again.

    They get a page of their own: a mirror would hide other Pythons' files from other hosts.
    """
    wheels = [wheel for wheel in order.wheels if isinstance(wheel, PackageFile)]
    project.vault.fetch_all(wheels)
    urls = (client.store(project.vault.file(wheel), wheel.sha256) for wheel in wheels)
    return "".join(f'<a href="{html.escape(url)}"></a>\n' for url in urls)
