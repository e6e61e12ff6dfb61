"""The engine that runs each step in a Docker or Podman container."""

import os
import resource
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from sparkwheels.core.platforms import Cpu, parse_cpu
from sparkwheels.engines import emulation, proxy
from sparkwheels.engines.base import TETHER, Engine, Step
from sparkwheels.engines.commands import ContainerSpec, EngineClient, Limits, Mount
from sparkwheels.scripts import copy_native_tools
from sparkwheels.scripts.inspect_host import process_limit

ROOT = Path("/sparkwheels")
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OPEN_FILES = 1 << 16  # Docker 29 allows 1,024, which a large link or install exceeds.


def image_path(program: str, image: str) -> str:
    """Return the PATH that containers of an image have."""
    found = EngineClient(program).inspect_image(image) or {}
    variables = (found.get("Config") or {}).get("Env") or ()
    paths = (word.removeprefix("PATH=") for word in variables if word.startswith("PATH="))
    return next(paths, DEFAULT_PATH)


def builder_limits() -> Limits:
    """Return the limits of a builder, within those of this user, which any engine can grant."""
    return Limits(min(OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]), process_limit())


class ContainerEngine(Engine):
    def __init__(self, program: str, cpu: Cpu, image: Callable[[], str]) -> None:
        """`image` is called at the first step, so a run with nothing to do never needs it."""
        super().__init__()
        self.name = program
        self.client = EngineClient(program)
        self._cpu = cpu
        self._make_image = image
        self.is_emulated = cpu != parse_cpu()
        self.emulates_arm = self.is_emulated and cpu == "aarch64"
        self.get_native_tools: Callable[[], Sequence[Mount]] = tuple

    @cached_property
    def native_tools(self) -> Sequence[Mount]:
        """The mounts that put native programs in place of emulated ones."""
        return self.get_native_tools()

    @property
    def has_native_tools(self) -> bool:
        return bool(self.native_tools)

    @property
    def script_python(self) -> str:
        return f"/{copy_native_tools.PYTHON}" if self.native_tools else super().script_python

    @cached_property
    def image(self) -> str:
        return self._make_image()

    @cached_property
    def _path(self) -> str:
        return image_path(self.name, self.image)

    def view(self, root: Path) -> Path:
        return ROOT

    def search_path(self) -> str:
        return self._path

    def command(self, step: Step, *, interactive: bool = False) -> list[str]:
        mounts = [Mount(step.root, ROOT, "rw")]
        for mode, sources in (("ro", step.readable), ("rw", step.writable)):
            for name, source in sources.items():
                _make_mount_point(step.root / name, source)
                mounts.append(Mount(source, ROOT / name, mode))
        env = proxy.bypass(self.name) if step.network else proxy.blanks(self.name)
        if self.emulates_arm:
            mounts += [Mount(emulation.arm_cpuinfo(step.root), "/proc/cpuinfo"), *self.native_tools]
            env |= emulation.ARM_VARIABLES
        spec = ContainerSpec(
            self.image,
            [*(() if interactive else TETHER), *step.argv],
            cpu=self._cpu,
            user="" if self.client.is_rootless() else f"{os.getuid()}:{os.getgid()}",
            workdir=str(ROOT),
            mounts=mounts,
            env={**env, **step.env},
            network=step.network,
            proxy=step.network,
            gpu=step.gpu,
            host_ipc=step.gpu,
            memory=step.memory,
            limits=builder_limits(),
            stdin=True,
            tty=interactive,
        )
        return self.client.run_command(spec)


def _make_mount_point(path: Path, source: Path) -> None:
    """Create a mount point ourselves. One that the engine creates would belong to root."""
    if path.is_symlink():
        path.unlink()
    if source.is_dir():
        path.mkdir(parents=True, exist_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
