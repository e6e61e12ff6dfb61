"""The image under the builder and the runtime. Debian 13 is pulled, or else bootstrapped."""

import json
import os
import re
import shutil
import tarfile
import time
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.core.platforms import PLATFORMS, Cpu
from sparkwheels.engines import emulation
from sparkwheels.engines.commands import EngineClient
from sparkwheels.util import console, files, process
from sparkwheels.util.errors import Failure, Unreachable
from sparkwheels.util.frozen import fingerprint

DEFAULT = "docker.io/library/debian:13"
BOOTSTRAP = "bootstrap"
UBUNTU = "docker.io/library/ubuntu:24.04"
DEBIAN_SUITE = "trixie"
PULL_PAUSES_SECONDS = (2, 10, 30)
# The exit status does not say why a pull failed, so we match the engine's message.
_NO_ROUTE = re.compile(
    r"no such host|name resolution|server misbehaving|network is unreachable|no route to host"
    r"|lookup \S+ on \S+: .*connection refused",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"not found|manifest unknown|denied|unauthorized|no matching manifest")


class PullFailed(Unreachable):
    """The base image could not be pulled, and no other may take its place."""


class NoRegistry(PullFailed):
    """This machine has no way to the registry at all."""


def local_tag(reference: str, cpu: Cpu) -> str:
    """Return our own tag for a base. The same reference names a different image for each CPU."""
    return f"localhost/sparkwheels/base:{fingerprint(reference)[:16]}-{cpu}"


def bootstrapped_tag(cpu: Cpu) -> str:
    return f"localhost/sparkwheels/base:{DEBIAN_SUITE}-{cpu}"


def is_debian(reference: str) -> bool:
    """Say whether a base is Debian 13. Pulled or bootstrapped, it gives the same keys."""
    return reference.partition("@")[0] in (DEFAULT, BOOTSTRAP)


def is_plain(reference: str) -> bool:
    """Say whether a base is a bare system, which the versions of its toolchain describe fully."""
    return is_debian(reference) or reference.partition("@")[0] == UBUNTU


def find(program: str, cpu: Cpu, reference: str) -> str | None:
    """Return the local tag of the base, if the engine has it."""
    tags = [local_tag(reference, cpu), *([bootstrapped_tag(cpu)] if is_debian(reference) else [])]
    return next(filter(EngineClient(program).inspect_image, tags), None)


def obtain(home: Home, program: str, cpu: Cpu, reference: str, *, offline: bool) -> str:
    """Return the local tag of the base, pulling or bootstrapping it if need be."""
    with home.exclusive(f"{program}-base-{cpu}", "getting the base image"):
        if tag := find(program, cpu, reference):
            return tag
        if reference != BOOTSTRAP:
            try:
                pull(program, cpu, reference, offline=offline)
                return local_tag(reference, cpu)
            except PullFailed as failure:
                is_temporary = not isinstance(failure, NoRegistry)
                if not is_debian(reference) or (is_temporary and not shutil.which("mmdebstrap")):
                    raise
                console.warn(f"{failure.message}; bootstrapping Debian 13 instead")
        _load(program, cpu, _root_file_system(home, cpu, offline=offline), bootstrapped_tag(cpu))
        return bootstrapped_tag(cpu)


def pull(program: str, cpu: Cpu, reference: str, *, offline: bool = False) -> None:
    """Give the image its local tag, pulling it unless the engine has it for this CPU."""
    present = EngineClient(program).inspect_image(reference) or {}
    if f"linux/{present.get('Architecture')}" != PLATFORMS[cpu]:
        if offline:
            raise NoRegistry(f"base image {reference}: {program} does not have it (--offline)")
        with console.progress(f"Pulling {reference}"):
            _pull_with_retries(program, cpu, reference)
    EngineClient(program).tag(reference, local_tag(reference, cpu))


def pinned_reference(program: str, cpu: Cpu, reference: str) -> str | None:
    """Return REFERENCE@DIGEST for the image in use, or None if it came from no registry."""
    tag = local_tag(reference, cpu)
    digests = (EngineClient(program).inspect_image(tag) or {}).get("RepoDigests")
    if not isinstance(digests, list) or not digests:
        return None
    pinned = f"{reference}@{digests[0].partition('@')[2]}"
    EngineClient(program).tag(tag, local_tag(pinned, cpu))  # So that it is not pulled again.
    return pinned


def _pull_with_retries(program: str, cpu: Cpu, reference: str) -> None:
    pauses = list(PULL_PAUSES_SECONDS)
    while True:
        try:
            EngineClient(program).pull(reference, cpu)
            return
        except process.CommandFailed as error:
            reason = error.last_line.removeprefix("Error response from daemon: ")
        message = f"base image {reference} cannot be pulled: {reason:.300}"
        # A name server can fail once too, so even this error gets a second try, in silence.
        has_no_route = _NO_ROUTE.search(reason)
        if has_no_route and len(pauses) < len(PULL_PAUSES_SECONDS):
            raise NoRegistry(message, "Check this machine's network, or the engine's proxy.")
        if _REFUSED.search(reason) and "rate limit" not in reason:
            raise PullFailed(message, f"Check [base] image, or run `{program} login`.")
        if not pauses:
            hint = f"Run this again later; `{program} login` raises a rate limit."
            raise PullFailed(message, hint)
        if not has_no_route:
            console.warn(f"{message}; trying again in {pauses[0]} s")
        time.sleep(pauses.pop(0))


def _load(program: str, cpu: Cpu, layer: Path, tag: str) -> None:
    """Load a root file system as an image. Docker 20's `import` would give it the host's CPU."""
    system, _, arch = PLATFORMS[cpu].partition("/")
    layers = {"type": "layers", "diff_ids": [f"sha256:{files.sha256(layer)}"]}
    config = {"os": system, "architecture": arch, "config": {}, "rootfs": layers, "history": [{}]}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": [layer.name]}]
    with files.scratch(layer.parent, "base") as folder:
        with tarfile.open(image := Path(folder, "image.tar"), "w", dereference=True) as archive:
            archive.add(layer, layer.name)
            for name, content in (("config.json", config), ("manifest.json", manifest)):
                Path(folder, name).write_text(json.dumps(content))
                archive.add(Path(folder, name), name)
        EngineClient(program).load(image)


def _root_file_system(home: Home, cpu: Cpu, *, offline: bool) -> Path:
    archive = home.cache / f"{DEBIAN_SUITE}-{cpu}.tar"
    if archive.exists():
        return archive
    if offline:
        raise Unreachable("there is no base image yet, and --offline forbids making one")
    if not shutil.which("mmdebstrap"):
        raise Failure(
            "without a registry, the base image has to be made with mmdebstrap",
            "Run `sudo apt install mmdebstrap debian-archive-keyring`, or use --engine host.",
        )
    flags = ["--variant=minbase", "--include=ca-certificates", "--format=tar"]
    flags += ["--skip=check/qemu"]  # It needs arch-test, and we have checked emulation already.
    flags += [f"--architectures={os.path.basename(PLATFORMS[cpu])}"]
    with console.progress("Bootstrapping Debian 13"), files.atomic(archive) as partial:
        process.run(["mmdebstrap", *flags, DEBIAN_SUITE, partial], env=emulation.variables(cpu))
    return archive
