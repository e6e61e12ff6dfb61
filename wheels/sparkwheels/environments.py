"""Python environments of locked wheels, made from the vault with no network.

They lie beside uv's cache, under one mount, so that all of them share their files as hard links:
a second environment with torch in it costs seconds and no disk.
"""

from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from sparkwheels import files, sources
from sparkwheels.engines import Sandbox
from sparkwheels.engines.base import INSIDE
from sparkwheels.errors import Failure
from sparkwheels.frozen import fingerprint
from sparkwheels.pins import PackageFile, PackagePin
from sparkwheels.project import Project
from sparkwheels.target import PYTHONS, parse_cpu

NVCC = "nvidia-cuda-nvcc"
INSTALL = ("pip", "install", "--no-deps", "--no-config")


def wheels_for(project: Project, pins: Iterable[PackagePin]) -> list[PackageFile]:
    """The files that this project's engine installs."""
    toolchain = project.engine.toolchain
    if toolchain.python not in PYTHONS:
        raise Failure(
            f"the {project.engine.name} engine has Python {toolchain.python}",
            f"Locks hold for Python {PYTHONS[0]} to {PYTHONS[-1]}; use one of those.",
        )
    return sources.select_wheels(pins, project.cpu, toolchain.python, toolchain.glibc)


def uv_binary(project: Project) -> Path:
    """The uv that we run on, or the same version for another CPU."""
    from uv import find_uv_bin

    if project.cpu == parse_cpu():
        return Path(find_uv_bin()).resolve()
    from sparkwheels import wheelfile

    path = project.home.cache / "tools" / f"uv-{version('uv')}-{project.cpu}"
    if not path.exists():
        pin = project.vault.pin_package(f"uv=={version('uv')}")
        members = wheelfile.members(
            project.vault.file(sources.select_wheel(pin, project.cpu, PYTHONS[0]))
        )
        [program] = (content for name, content in members.items() if name.endswith("/scripts/uv"))
        with files.atomic(path) as partial:
            wheelfile.extract({partial.name: program}, partial.parent)
    return path


def workshop(project: Project, log: Path) -> Sandbox:
    """Where environments are made and kept. Its `uv` is first on the path."""
    engine = project.engine
    root = (
        project.home.cache
        / "environments"
        / f"{'host' if engine.name == 'host' else 'container'}-{project.cpu}"
    )
    project.home.vault.mkdir(parents=True, exist_ok=True)
    mounts = {"bin/uv": uv_binary(project), "vault": project.home.vault}
    view = engine.view(root)
    env = {"UV_CACHE_DIR": f"{view}/uv-cache", "PATH": f"{view}/bin:{engine.search_path()}"}
    return Sandbox(engine, root, log, env, mounts)


def obtain(project: Project, wheels: Sequence[PackageFile], log: Path, purpose: str = "") -> Path:
    """An environment of just these wheels. Those who will add to it give their own `purpose`."""
    shop = workshop(project, log)
    toolchain = project.engine.toolchain
    inherits = bool(project.profile.base.provides)
    key = fingerprint([toolchain, [wheel.sha256 for wheel in wheels], inherits, purpose])[:16]
    path = shop.root / f"env-{key}"
    with project.home.exclusive(path.name, "making an environment"):
        if not path.exists():
            project.vault.fetch_all(wheels)
            with files.atomic(path) as partial:
                _create(project, shop, partial.name, wheels, inherits)
        path.touch()  # Pruning goes by the time of last use.
    return path


def _create(
    project: Project, shop: Sandbox, name: str, wheels: Sequence[PackageFile], inherits: bool
) -> None:
    python = shop.path(f"{name}/bin/python")
    flags = ["--system-site-packages"] if inherits else []
    flags += ["--relocatable", "--no-config", f"--python={project.engine.toolchain.executable}"]
    shop.run("", "uv", "venv", *flags, name)
    if wheels:
        kept = (project.vault.file(wheel).relative_to(project.home.vault) for wheel in wheels)
        paths = [shop.path(f"vault/{path}") for path in kept]
        label = f"Installing {len(wheels)} locked packages"
        shop.run(label, "uv", *INSTALL, "--no-index", f"--python={python}", *paths)
    if any(wheel.name == NVCC for wheel in wheels):
        toolkit = shop.run("", python, shop.script(INSIDE / "cuda_home.py"))
        (shop.root / name / "cuda").symlink_to(toolkit.partition(f"/{name}/")[2])
    (shop.root / name / "bytecode").mkdir()


def activate(project: Project, bare: Sandbox, environment: Path) -> Sandbox:
    """The sandbox with the environment mounted read-only as `env`, and first on the path."""
    has_nvcc = (environment / "cuda").is_symlink()
    cuda_home = project.profile.base.cuda_home or (bare.path("env/cuda") if has_nvcc else "")
    folders = [bare.path("env/bin"), cuda_home and f"{cuda_home}/bin", bare.engine.search_path()]
    env = {"PATH": ":".join(filter(None, folders)), "PYTHONPYCACHEPREFIX": bare.path("bytecode")}
    env |= {"CUDA_HOME": cuda_home} if cuda_home else {}
    return bare.adding(env, {"env": environment}, {"bytecode": environment / "bytecode"})


def sandbox(project: Project, root: Path, log: Path, pins: Iterable[PackagePin]) -> Sandbox:
    environment = obtain(project, wheels_for(project, pins), log)
    return activate(project, Sandbox(project.engine, root, log), environment)
