"""Make a release's runtime image, and tag it once smoke has passed in it."""

import html
import json
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackageFile
from sparkwheels.core.platforms import is_only_for
from sparkwheels.core.release import Release
from sparkwheels.engines import base_image, container, layers
from sparkwheels.engines.commands import EngineClient
from sparkwheels.image import bytecode, jit_keys, layer_plans, naming
from sparkwheels.image.tags import retag
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.publish.smoke import run as smoke
from sparkwheels.publish.smoke.checks import CheckOutcome, Scope
from sparkwheels.publish.smoke.install import grant_access, hashed
from sparkwheels.scripts import SCRIPTS
from sparkwheels.sources import Vault
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

SYSTEM_PACKAGES = ("ca-certificates", "python3")
MOUNT = "/run/sparkwheels"
VAULT_MOUNT = Path("/run/sparkwheels-vault")
DEFAULT_STEPS = {"inherit": False, "uninstall": (), "toolkit": False, "unhashed": ()}


@dataclass(frozen=True)
class BuiltImage:
    program: str
    tags: tuple[str, ...]
    size: int
    outcomes: list[CheckOutcome]  # Empty if this very image had passed before.
    smoke_seconds: float


def build(
    profile: Profile,
    host: BuildHost,
    base: str,
    lock: Lock,
    release: Release,
    tags: list[str],
    scope: Scope | None = None,
) -> BuiltImage:
    """Make the image on `base`. With a `scope`, run those checks even if it has passed before."""
    program, engine_client = host.engine.name, EngineClient(host.engine.name)
    _check_release_fits(host, release)
    own_tag = naming.tag(release.profile, release.id)
    with host.home.in_use(), index.connect(host.home, host.vault.upstream) as client:
        lower, image = _add_layers(profile, host, base, lock, client, release)
        made = engine_client.inspect_image(image) or {}
        has_passed = (engine_client.inspect_image(own_tag) or {}).get("Id") == made["Id"]
        outcomes, start = [], time.monotonic()
        if scope or not has_passed:
            engine = container.ContainerEngine(program, host.cpu, lambda: image)
            engine.toolchain = host.engine.toolchain
            cache = host.home.cache / "smoke" / lower.rpartition(":")[2]
            toolkit = layer_plans.cuda_home(profile, release)
            outcomes = smoke.in_image(
                profile, host.home, engine, release, scope or Scope(slow=True), toolkit, cache
            )
            smoke.record(client, release, outcomes)
        seconds = time.monotonic() - start
    names = tuple(dict.fromkeys([own_tag, *tags]))
    for name in names:
        retag(engine_client, image, name, "this machine")
    return BuiltImage(program, names, made["Size"], outcomes, seconds)


def _check_release_fits(host: BuildHost, release: Release) -> None:
    rebuild = f"Run wheels.all --profile {release.profile} --engine {host.engine.name}."
    # Wheels that were built on a plain base, or on a host, run on any plain base.
    was_plain = release.base == "host" or base_image.is_plain(release.base)
    is_plain = base_image.is_plain(host.base.image)
    if release.base != host.base.image and not (was_plain and is_plain):
        raise Failure(f"release {release.id} is for the base {release.base}", rebuild)
    python = host.engine.toolchain.python
    needs_its_python = any(is_only_for(release.python, wheel.filename) for wheel in release.wheels)
    if needs_its_python and python != release.python:
        message = f"release {release.id} is for Python {release.python}, and the image has {python}"
        raise Failure(message, rebuild)


def system_layers(profile: Profile, host: BuildHost, base: str) -> tuple[str, str]:
    """Return the tags of the base, and of the layer of system packages on it."""
    home, program, offline = host.home, host.engine.name, host.vault.access.offline
    base_tag = base_image.obtain(home, program, host.cpu, base, offline=offline)
    apt = layers.apt_layer([*SYSTEM_PACKAGES, *profile.image.apt])
    return base_tag, layers.add_layer(home, program, host.cpu, base_tag, apt)


def _add_layers(
    profile: Profile, host: BuildHost, base: str, lock: Lock, client: index.Index, release: Release
) -> tuple[str, str]:
    """Make the layers, and return the tags of the last two."""
    base_tag, system = system_layers(profile, host, base)
    first = layer_plans.dependencies(host, lock, release)
    second = layer_plans.libraries(profile, host.vault, release)
    path = container.image_path(host.engine.name, base_tag)
    jit_labels = jit_keys.labels(profile, release, _model_code(host.home, client, release))
    last = layer_plans.top(profile, release, path, list(second.files), jit_labels)
    add = partial(_add_layer, profile, host, client, release)
    lower = add(add(system, first), second)
    return lower, add(lower, last)


def _model_code(home: Home, client: index.Index, release: Release) -> str:
    """Hash the model code of the release's vLLM, from this host's wheel or else the index's."""
    wheel = next((wheel for wheel in release.wheels if wheel.name == "vllm"), None)
    if wheel is None:
        return ""
    path = home.wheels / wheel.key / wheel.filename
    with home.scratch("vllm") as folder:
        if not path.is_file():
            path = folder / wheel.filename
            client.download(index.Found(path.name, wheel.version, wheel.sha256, wheel.size), path)
        return jit_keys.hash_model_code(path)


def _add_layer(
    profile: Profile,
    host: BuildHost,
    client: index.Index,
    release: Release,
    parent: str,
    plan: layer_plans.LayerPlan,
) -> str:
    """Carry out a plan on top of `parent`, unless that was done before, and return the tag."""
    home, program = host.home, host.engine.name
    scripts = [SCRIPTS / "install_layer.py", SCRIPTS / "cuda_home.py"]
    trimming = profile.image.model_dump(include={"remove", "strip"})
    trimming["no_bytecode"] = bytecode.PATTERN
    content = [
        [wheel.sha256 for wheel in plan.wheels],
        {at: x.hex() if isinstance(x, bytes) else files.sha256(x) for at, x in plan.files.items()},
        [trimming, plan.steps, *map(files.sha256, scripts)],
    ]
    argv = ["python3", "-B", f"{MOUNT}/install_layer.py"]
    labels = {naming.LAYER_LABEL: "runtime", **plan.labels}
    layer = layers.Layer(
        plan.label, argv, content, env=plan.env, labels=labels, workdir=plan.workdir
    )
    if EngineClient(program).inspect_image(tag := layers.layer_tag(program, parent, layer)):
        return tag
    home.vault.mkdir(parents=True, exist_ok=True)
    with home.scratch("layer") as folder:
        for path in scripts:
            files.link_or_copy(path, folder / path.name)
        for number, source in enumerate(plan.files.values()):
            if isinstance(source, bytes):
                (folder / str(number)).write_bytes(source)
            else:
                files.link_or_copy(source, folder / str(number))
        (folder / "requirements.txt").write_text(hashed(plan.wheels))
        (folder / "links.html").write_text(_links_page(host.vault, plan))
        places = {place: str(number) for number, place in enumerate(plan.files)}
        access = grant_access(client, release, folder, MOUNT)
        steps = {**DEFAULT_STEPS, **trimming, **plan.steps, "files": places, "access": access}
        steps["workdir"] = plan.workdir
        (folder / "order.json").write_text(json.dumps(steps))
        mounts = {MOUNT: folder, str(VAULT_MOUNT): home.vault}
        return layers.add_layer(home, program, host.cpu, parent, replace(layer, mounts=mounts))


def _links_page(vault: Vault, plan: layer_plans.LayerPlan) -> str:
    """Return a page that links to the layer's dependencies, in the vault as the layer sees it."""
    wheels = [wheel for wheel in plan.wheels if isinstance(wheel, PackageFile)]
    vault.fetch_all(wheels)
    paths = (VAULT_MOUNT / vault.file(wheel).relative_to(vault.home.vault) for wheel in wheels)
    return "".join(f'<a href="{html.escape(path.as_uri())}"></a>\n' for path in paths)
