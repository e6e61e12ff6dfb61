"""Add a model recipe's mods to an image, as one layer that later starts reuse."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu
from sparkwheels.engines import layers
from sparkwheels.engines.commands import ContainerSpec, EngineClient
from sparkwheels.engines.sandbox import StepFailed
from sparkwheels.image import naming
from sparkwheels.scripts import SCRIPTS, apply_mods, inspect_host
from sparkwheels.util import console, files, urls
from sparkwheels.util.frozen import fingerprint

MOUNT = "/run/sparkwheels-mods"
KEY_LABEL = f"{naming.MODS_LABEL}.key"  # Identifies the mods, whichever image lies under them.
ASKS_FOR_GPU = rb"torch\.cuda|nvidia-smi"


def add_mods(
    home: Home,
    program: str,
    cpu: Cpu,
    image: str,
    mods: Mapping[str, Path],
    env: Mapping[str, str] = {},
) -> str:
    """Return the tag of `image` with the mods applied, in order.

    `mods` are folders, by the names that the recipe gives them. They see `env` without its
    secrets, and none of it stays in the image.
    """
    script = SCRIPTS / "apply_mods.py"
    folders = {f"{MOUNT}/{n}/{mod.name}": mod.resolve() for n, mod in enumerate(mods.values())}
    names = ", ".join(mod.name for mod in mods.values())
    variables = {name: value for name, value in env.items() if not urls.is_secret(name, value)}
    driver = _driver_if_needed(mods.values())
    content = [files.sha256(script), variables, driver, *map(_contents, folders.values())]
    with home.scratch("mods") as scratch:
        (scratch / "env.json").write_text(json.dumps(variables))
        inputs = {f"{MOUNT}/{path.name}": path for path in (script, scratch / "env.json")}
        layer = layers.Layer(
            f"Applying the mods {names}",
            ["python3", "-B", *inputs, *folders],
            content=content,
            mounts=inputs | folders,
            env={"WORKSPACE_DIR": naming.WORKSPACE_DIR},
            labels={naming.MODS_LABEL: names, KEY_LABEL: fingerprint(content)[:16]},
            workdir=naming.WORKSPACE_DIR,
            gpu=bool(driver),
        )
        try:
            tag = layers.add_layer(home, program, cpu, image, layer)
        except StepFailed as failure:
            failure.hint = f"{_how_to_skip(mods, failure.message)}\n{failure.hint}"
            raise
    read_notes = ContainerSpec(tag, ["cat", str(apply_mods.NOTES)], cpu=cpu)
    for note in EngineClient(program).run(read_notes).splitlines():
        console.warn(note)
    return tag


def _driver_if_needed(folders: Iterable[Path]) -> str | None:
    """Return this machine's GPU driver, if it has one and a mod looks for the GPU.

    Other mods run without the GPU, because the engine leaves the driver's mount points in the
    layer. For the same reason, a new driver needs a new layer.
    """
    if not any(re.search(ASKS_FOR_GPU, (mod / "run.sh").read_bytes()) for mod in folders):
        return None
    gpus, _ = inspect_host.nvidia_smi("--query-gpu=name,driver_version")
    return gpus[0][1] if gpus else None


def _how_to_skip(mods: Mapping[str, Path], output: str) -> str:
    failed = [name for name, folder in mods.items() if f"mod {folder.name} failed" in output]
    flags = " or ".join(f"--skip-mod {shlex.quote(name)}" for name in failed or mods)
    return f"To start without it, add {flags}"


def _contents(folder: Path) -> dict[str, object]:
    """Describe every file of a mod, so that any change to it makes a new layer."""
    contents: dict[str, object] = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            contents[name] = os.readlink(path)
        elif path.is_file():
            contents[name] = [files.sha256(path), os.access(path, os.X_OK)]
    return contents
