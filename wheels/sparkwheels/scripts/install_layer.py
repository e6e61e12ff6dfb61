"""Install packages by hash, compile their bytecode and copy files, as root in a new image layer."""

import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
import warnings
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing import Pool
from pathlib import Path

HERE = Path(__file__).parent
VENV = Path("/opt/venv")
CUDA_HOME = Path("/opt/cuda")
# Where the community's images have their packages, and so where its mods look for them.
DIST_PACKAGES = Path("/usr/local/lib/python3.12/dist-packages")
BATCH = 32
INSTALL = ("uv", "pip", "install", "--no-deps", "--no-cache", f"--python={VENV}")


def run(*argv: str | Path, stdin: str = "") -> str:
    done = subprocess.run(argv, input=stdin, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def install_by_hash() -> None:
    """Install requirements.txt a batch at a time, printing a count in ninja's form."""
    lines = (HERE / "requirements.txt").read_text().splitlines(keepends=True)
    links = HERE / "links.html"
    where = ["--no-index", f"--find-links={links}"] if links.read_text() else []
    for done in range(0, len(lines), BATCH):
        print(f"[{done}/{len(lines)}] installed", flush=True)
        run(
            *INSTALL,
            "--require-hashes",
            "--requirements=-",
            *where,
            stdin="".join(lines[done : done + BATCH]),
        )


def link_packages(site: Path, usual: Path = DIST_PACKAGES) -> None:
    """Make the environment's packages appear at the usual path, by relative links for `patch`."""
    usual.mkdir(parents=True, exist_ok=True)
    if not any(usual.iterdir()):
        usual.rmdir()
        usual.symlink_to(os.path.relpath(site, usual.parent))
        return
    for package in site.iterdir():  # The base has packages of its own there.
        link = usual / package.name
        if package.is_dir() and package.suffix != ".dist-info" and not os.path.lexists(link):
            link.symlink_to(os.path.relpath(package, usual))


def compile_bytecode(site: Path, skipped: str, since: float) -> None:
    """Compile the modules installed since a time, except those whose paths match `skipped`."""
    sources = [
        path
        for path in site.rglob("*.py")
        if not re.search(skipped, f"/{path.relative_to(site)}") and path.lstat().st_ctime >= since
    ]
    with Pool() as pool:
        for done, _ in enumerate(pool.imap_unordered(_compile, sources, BATCH)):
            if done % 500 == 0:
                print(f"[{done}/{len(sources)}] compiled", flush=True)


def _compile(source: Path) -> None:
    # Checked by the source's hash, so the same source always gives the same file, whatever its
    # time, and a mod's edit is still noticed. Packages ship some files that are not valid Python.
    checked = py_compile.PycInvalidationMode.CHECKED_HASH
    warnings.simplefilter("ignore")
    with suppress(OSError):
        py_compile.compile(str(source), invalidation_mode=checked, quiet=2)


def main() -> None:
    started = (HERE / "order.json").stat().st_mtime
    order = json.loads((HERE / "order.json").read_text())
    os.environ.update(order["access"])
    for place, name in order["files"].items():
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(HERE / name, place)
        Path(place).chmod(0o755 if os.access(place, os.X_OK) else 0o644)
    if order["uninstall"]:
        run("uv", "pip", "uninstall", "--system", "--break-system-packages", *order["uninstall"])
    if not VENV.exists():
        inherit = ["--system-site-packages"] if order["inherit"] else []
        run("uv", "venv", "--no-cache", f"--python={sys.executable}", *inherit, VENV)
        if find_spec("ensurepip"):  # Debian and Ubuntu have it in python3-venv.
            run(VENV / "bin/python", "-B", "-m", "ensurepip", "--default-pip")
    install_by_hash()
    if order["unhashed"]:
        run(*INSTALL, *order["unhashed"])
    [site] = VENV.glob("lib/*/site-packages")
    for pattern in order["remove"]:
        for path in list(site.glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in (path for pattern in order["strip"] for path in site.glob(pattern)):
        if path.stat().st_ctime >= started:  # Touching a lower layer's file would copy it up.
            run("strip", "--strip-unneeded", path)
    compile_bytecode(site, order["no_bytecode"], since=started)
    if order["workdir"]:
        Path(order["workdir"]).mkdir(parents=True, exist_ok=True)
        Path(order["workdir"]).chmod(0o1777)  # Some launchers run the image as the host's user.
        link_packages(site)
    if order["toolkit"]:
        CUDA_HOME.symlink_to(run(VENV / "bin/python", "-B", HERE / "cuda_home.py"))


if __name__ == "__main__":
    main()
