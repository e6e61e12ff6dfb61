"""Make images one layer at a time: run a command in the parent, then commit the container.

Unlike `docker build`, this mounts caches and credentials without BuildKit, so it works the same on
every Docker and Podman. A layer is tagged by what went into it, and is never made twice.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu
from sparkwheels.engines import container, emulation, proxy
from sparkwheels.engines.base import TETHER, Step
from sparkwheels.engines.commands import ContainerSpec, EngineClient, Mount
from sparkwheels.engines.sandbox import run_logged
from sparkwheels.util import console, process
from sparkwheels.util.frozen import fingerprint

REPOSITORY = "localhost/sparkwheels/layer"
PROXY_SCRIPT = "/run/sparkwheels-proxy"
APT_INSTALL = (
    "export DEBIAN_FRONTEND=noninteractive; apt-get update"
    ' && apt-get install --yes --no-install-recommends -- "$@"'
    " && apt-get clean && rm -rf /var/lib/apt/lists/*"
)


@dataclass(frozen=True)
class Layer:
    label: str
    argv: Sequence[str]
    content: object = None  # Hashed into the tag, in place of the mounted files.
    mounts: Mapping[str, Path] = field(default_factory=dict)  # Read-only, by absolute path.
    # These stay in the image. They are given to `run`, since engines quote `--change` differently.
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""  # Where containers of the image start. The layer must make it.
    gpu: bool = False  # Give the command this machine's GPU.


def apt_layer(packages: Sequence[str]) -> Layer:
    return Layer("Installing system packages", ["sh", "-c", APT_INSTALL, "sh", *sorted(packages)])


class _Committable(container.ContainerEngine):
    """Runs a layer's command as root, in a container that stays to be committed."""

    def __init__(self, program: str, cpu: Cpu, parent: str, labels: Mapping[str, str]) -> None:
        super().__init__(program, cpu, lambda: parent)
        self._labels = labels
        self.container = f"sparkwheels-layer-{os.urandom(6).hex()}"

    def command(self, step: Step, *, interactive: bool = False) -> list[str]:
        argv = list(step.argv)
        mounts = [Mount(path, at) for at, path in step.readable.items()]
        if self.emulates_arm:
            # Set these through `env`, because the container's variables are committed with it.
            argv = ["env", *(f"{k}={v}" for k, v in emulation.ARM_VARIABLES.items()), *argv]
            mounts.append(Mount(emulation.arm_cpuinfo(step.root), "/proc/cpuinfo"))
        spec = ContainerSpec(
            self.image,
            [*TETHER, *argv],
            name=self.container,
            cpu=self._cpu,
            user="0",
            mounts=mounts,
            env={**step.env, **proxy.blanks(self.name)},
            labels=self._labels,
            network=True,
            proxy=False,
            gpu=step.gpu,
            limits=container.builder_limits(),
            stdin=True,
            keep=True,
        )
        return self.client.run_command(spec)


def layer_tag(program: str, parent: str, layer: Layer) -> str:
    parent_id = (EngineClient(program).inspect_image(parent) or {})["Id"]
    settings = [*layer.env.items(), *layer.labels.items(), *filter(None, [layer.workdir])]
    return f"{REPOSITORY}:{fingerprint([parent_id, layer.argv, layer.content, settings])[:16]}"


def add_layer(home: Home, program: str, cpu: Cpu, parent: str, layer: Layer) -> str:
    """Put the layer on top of `parent`, unless that was done before, and return the tag."""
    client, tag = EngineClient(program), layer_tag(program, parent, layer)
    name = tag.replace("localhost/sparkwheels/", f"{program}-").replace(":", "-")
    with home.exclusive(name, layer.label.lower()):
        if client.inspect_image(tag):
            return tag
        engine = _Committable(program, cpu, parent, layer.labels)
        try:
            with home.scratch("proxy") as folder:
                step = _step_behind_proxy(program, layer, folder)
                run_logged(engine, step, layer.label, home.logs / f"{name}.log")
                with console.progress("Committing the layer"):
                    client.commit(engine.container, tag, layer.workdir)
        finally:
            engine.stop()
            with suppress(process.CommandFailed):
                client.remove(engine.container)
    return tag


def _step_behind_proxy(program: str, layer: Layer, folder: Path) -> Step:
    """Return the layer's step. Any proxy reaches it through a mount, which is not committed."""
    argv, mounts = list(layer.argv), dict(layer.mounts)
    if exports := proxy.shell_exports(program):
        mounts[PROXY_SCRIPT] = folder / "proxy"
        mounts[PROXY_SCRIPT].write_text(exports)
        argv = ["sh", "-c", f'. {PROXY_SCRIPT} && exec "$@"', "sh", *argv]
    return Step(argv, folder, layer.env, readable=mounts, gpu=layer.gpu)
