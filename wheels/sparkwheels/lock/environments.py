"""Python environments of locked wheels, made from the vault with no network.

They lie beside uv's cache, under one mount, so that all of them share their files as hard links:
a second environment with torch in it costs seconds and no disk.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from sparkwheels import sources
from sparkwheels.core import wheelfile
from sparkwheels.core.home import Home
from sparkwheels.core.pins import PackageFile, PackagePin
from sparkwheels.core.platforms import PYTHONS, Cpu, parse_cpu
from sparkwheels.engines import Engine, Sandbox
from sparkwheels.lock import native_packages
from sparkwheels.profile.model import Base
from sparkwheels.scripts import SCRIPTS
from sparkwheels.sources import Vault
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.frozen import fingerprint

BATCH = 32  # uv shows no count off a terminal, so we install this many at a time and count them.
NVCC = "nvidia-cuda-nvcc"
INSTALL = ("pip", "install", "--no-deps", "--no-config")


@dataclass(frozen=True)
class BuildHost:
    """This machine, as a place where steps run: its vault, and its engine for one CPU and base."""

    vault: Vault
    engine: Engine
    cpu: Cpu
    base: Base

    @property
    def home(self) -> Home:
        return self.vault.home


def wheels_for(host: BuildHost, pins: Iterable[PackagePin]) -> list[PackageFile]:
    """Return the files that this host's engine installs."""
    toolchain = host.engine.toolchain
    if toolchain.python not in PYTHONS:
        raise Failure(
            f"the {host.engine.name} engine has Python {toolchain.python}",
            f"Locks hold for Python {PYTHONS[0]} to {PYTHONS[-1]}; use one of those.",
        )
    return sources.select_wheels(pins, host.cpu, toolchain.python, toolchain.glibc)


def uv_binary(host: BuildHost) -> Path:
    """Return the uv that we run on, or the same version for another CPU."""
    if host.cpu == parse_cpu():
        return _own_uv()

    path = host.home.cache / "tools" / f"uv-{version('uv')}-{host.cpu}"
    if not path.exists():
        pin = host.vault.pin_package(f"uv=={version('uv')}")
        wheel = host.vault.file(sources.select_wheel(pin, host.cpu, PYTHONS[0]))
        members = wheelfile.members(wheel)
        [program] = (content for name, content in members.items() if name.endswith("/scripts/uv"))
        with files.atomic(path) as partial:
            wheelfile.extract({partial.name: program}, partial.parent)
    return path


def _own_uv() -> Path:
    from uv import find_uv_bin

    return Path(find_uv_bin()).resolve()


def installer(host: BuildHost, log: Path) -> Sandbox:
    """Return the sandbox in which environments are made and kept. It has `uv` on its path."""
    if ":" in str(host.home.root):  # Neither PATH nor a container's mount can hold one.
        raise BadInput(
            f"nothing can be built under {host.home.root}, because that path has a colon",
            "Set SPARKWHEELS_HOME to a path without one.",
        )
    engine = host.engine
    kind = "host" if engine.name == "host" else "container"
    root = host.home.cache / "environments" / f"{kind}-{host.cpu}"
    host.home.vault.mkdir(parents=True, exist_ok=True)
    uv = _own_uv() if engine.has_native_tools else uv_binary(host)
    mounts = {"bin/uv": uv, "vault": host.home.vault}
    view = engine.view(root)
    env = {"UV_CACHE_DIR": f"{view}/uv-cache", "PATH": f"{view}/bin:{engine.search_path()}"}
    return Sandbox(engine, root, log, env, mounts)


def obtain(host: BuildHost, wheels: Sequence[PackageFile], log: Path, purpose: str = "") -> Path:
    """Return an environment of these wheels, making it if need be.

    Give a `purpose` to get a separate copy, into which more can be installed.
    """
    return _obtain(host, installer(host, log), wheels, purpose)


def obtain_for_build(
    host: BuildHost, wheels: Sequence[PackageFile], log: Path, native: Sequence[PackageFile] = ()
) -> Path:
    """Return an environment in which a project's own code may run.

    The programs in the `native` wheels replace those of `wheels`.
    """
    sandbox, purpose = installer(host, log), " ".join(wheel.sha256 for wheel in native)
    if host.engine.name == "host":
        # No read-only mount protects the files here, so they must not be shared with smoke's.
        sandbox, purpose = sandbox.adding({"UV_LINK_MODE": "copy"}), "unshared"
    return _obtain(host, sandbox, wheels, purpose, native)


def _obtain(
    host: BuildHost,
    sandbox: Sandbox,
    wheels: Sequence[PackageFile],
    purpose: str,
    native: Sequence[PackageFile] = (),
) -> Path:
    toolchain = host.engine.toolchain
    inherits = bool(host.base.provides)
    # Name the fields, so that a new one does not make every environment again.
    fields = {"system", "executable", "python", "glibc", "compiler", "ccache", "packages"}
    tools = toolchain.model_dump(include=fields)
    key = fingerprint([tools, [wheel.sha256 for wheel in wheels], inherits, purpose])[:16]
    path = sandbox.root / f"env-{key}"
    with host.home.exclusive(path.name, "making an environment"):
        if not path.exists():
            host.vault.fetch_all([*wheels, *native])
            with files.atomic(path) as partial:
                _create(host, sandbox, partial.name, wheels, inherits)
                for wheel in native:
                    native_packages.replace_programs(partial, host.vault.file(wheel))
        path.touch()  # Pruning goes by the time of last use.
    return path


def _create(
    host: BuildHost, sandbox: Sandbox, name: str, wheels: Sequence[PackageFile], inherits: bool
) -> None:
    python = sandbox.path(f"{name}/bin/python")
    flags = ["--system-site-packages"] if inherits else []
    flags += ["--relocatable", "--no-config", f"--python={host.engine.toolchain.executable}"]
    sandbox.run("", "uv", "venv", *flags, name)
    if wheels:
        kept = (host.vault.file(wheel).relative_to(host.home.vault) for wheel in wheels)
        # uv cannot install from a path with a `#` in it, so such a folder needs another name.
        root = "/proc/self/cwd" if "#" in sandbox.path() else sandbox.path()
        paths = [f"{root}/vault/{path}" for path in kept]
        with console.progress(f"Installing {len(paths)} locked packages", "packages") as report:
            for done in range(0, len(paths), BATCH):
                report(done, len(paths))
                batch = paths[done : done + BATCH]
                sandbox.run("", "uv", *INSTALL, "--no-index", f"--python={python}", *batch)
    if any(wheel.name == NVCC for wheel in wheels):
        toolkit = sandbox.run("", python, sandbox.script(SCRIPTS / "cuda_home.py"))
        (sandbox.root / name / "cuda").symlink_to(toolkit.partition(f"/{name}/")[2])
    (sandbox.root / name / "bytecode").mkdir()


def activate(host: BuildHost, bare: Sandbox, environment: Path) -> Sandbox:
    """Return the sandbox with the environment mounted read-only as `env`, and first on the path."""
    has_nvcc = (environment / "cuda").is_symlink()
    cuda_home = host.base.cuda_home or (bare.path("env/cuda") if has_nvcc else "")
    folders = [bare.path("env/bin"), cuda_home and f"{cuda_home}/bin", bare.engine.search_path()]
    env = {"PATH": ":".join(filter(None, folders)), "PYTHONPYCACHEPREFIX": bare.path("bytecode")}
    env |= {"CUDA_HOME": cuda_home} if cuda_home else {}
    return bare.adding(env, {"env": environment}, {"bytecode": environment / "bytecode"})
