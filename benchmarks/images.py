"""Our runtime image beside a plain `uv pip install vllm 'ray[default]'` on the same system layer.

python benchmarks/images.py [--keep] [--hosts HOST]

It builds profile quick first, and needs 25 GB in the engine's store. `--keep` leaves our images.
With `--hosts`, both of our images are shipped there, and stay there.
"""

import argparse
import ssl
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lab import PROFILE, Lab, open_lab, timed
from sparkwheels.engines import base_image, layers
from sparkwheels.image.build import SYSTEM_PACKAGES
from sparkwheels.lock import environments
from sparkwheels.util import console, process
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

PLAIN = (
    "export SSL_CERT_FILE=/run/ca.pem UV_NO_CACHE=1; /run/uv venv /opt/venv"
    ' && /run/uv pip install --python /opt/venv --default-index "$0" "$1" "ray[default]"'
)


def plain(lab: Lab) -> tuple[float, int]:
    project = Project.open(PROFILE)
    place = (lab.home, project.engine.name, project.cpu)
    base = base_image.obtain(*place, project.base, offline=False)
    apt = layers.apt_layer([*SYSTEM_PACKAGES, *project.profile.image.apt])
    system = layers.add_layer(*place, base, apt)
    vllm = f"vllm=={current_lock(project).components['vllm'].version}"
    trusted = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    mounts = {"/run/uv": environments.uv_binary(project.host), "/run/ca.pem": trusted}
    argv = ["sh", "-c", PLAIN, project.vault.upstream, vllm]
    start = time.monotonic()
    tag = layers.add_layer(*place, system, layers.Layer("Baseline", argv, start, mounts))
    seconds = time.monotonic() - start
    size = process.run([project.engine.name, "image", "inspect", "--format={{.Size}}", tag])
    process.run([project.engine.name, "rmi", tag])
    return seconds, int(size)


def save(engine: str, tag: str) -> None:
    """Do the least that shipping by `save` would: write the image, and throw it away."""
    subprocess.run([engine, "save", tag], stdout=subprocess.DEVNULL, check=True)


def row(case: str, ours: float, theirs: float, show: Callable[[int], str]) -> tuple[str, ...]:
    return case, show(round(ours)), show(round(theirs)), f"{ours / theirs:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true")
    parser.add_argument("--hosts")
    given = parser.parse_args()
    with open_lab("quick") as lab, ExitStack() as cleanup:
        plain_seconds, plain_size = plain(lab)

        def build(settings: str) -> tuple[float, float, float, dict[str, Any]]:
            """Return the seconds for the wheels, the image and its shipping, and the image."""
            lab.profile(settings)
            wheels, _ = lab.task("wheels.all")
            seconds, image = lab.task("image.build")
            if not given.keep:
                cleanup.callback(process.run, [image["engine"], "rmi", image["tags"][0]])
            shipping = lab.task("image.ship", "--hosts", given.hosts)[0] if given.hosts else 0
            return wheels, seconds, shipping, image

        # A glob that no run has had makes every layer new, without deleting the user's.
        cold = f'[image]\nremove = ["{time.time_ns()}"]\n'
        _, cold_seconds, _, first = build(cold)
        wheels, again, shipping, second = build(cold + lab.patch("vllm", "vllm/logger.py", "# {}"))
        engine, tag = second["engine"], second["tags"][0]
        layer = process.run([engine, "history", "--human=false", "--format={{.Size}}", tag])
        seconds = "{} s".format
        rows = [
            row("size", first["size"], plain_size, console.size),
            row("cold build", cold_seconds - first["smoke_seconds"], plain_seconds, seconds),
            row("  with smoke", cold_seconds, plain_seconds, seconds),
            row("after a Python patch: the wheels", wheels, plain_seconds, seconds),
            row("  the image, with smoke", again, plain_seconds, seconds),
            row("  its new layer", int(layer.split()[0]), plain_size, console.size),
        ]
        if given.hosts:
            saving = timed(lambda: save(engine, tag))
            rows.append(row("  shipping that, against `save` alone", shipping, saving, seconds))
        console.show(console.table(("", "ours", "plain", "ratio"), rows))


if __name__ == "__main__":
    main()
