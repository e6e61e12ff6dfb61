"""Ask upstream which of a lock's pins are gone or out of date. Nothing is changed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

from packaging.version import Version

from sparkwheels.core.pins import GitPin, PackageFile, PackagePin, Pin, UrlPin, WheelsPin
from sparkwheels.lock.difference import describe
from sparkwheels.lock.model import Lock
from sparkwheels.sources import UpstreamState, Vault, registry
from sparkwheels.sources.repositories import release_version
from sparkwheels.sources.vault import local_file
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, Gone
from sparkwheels.util.frozen import Frozen
from sparkwheels.util.parallel import in_parallel

PinState = Literal["current", "passed", "lost", "unknown"]


class PinStatus(Frozen):
    """What upstream says of one pin. `unknown` means that it did not answer."""

    name: str
    kind: Literal["source", "dependency", "base"]
    pinned: str
    state: PinState
    detail: str = ""
    in_vault: bool = False


def check(vault: Vault, lock: Lock) -> list[PinStatus]:
    """Return the status of every source, base image and dependency in the lock."""
    packages = {(p.name, p.version): p for env in lock.environments() for p in env.packages}
    bases = {pinned for images in lock.base.values() for pinned in images.values()}
    questions = [
        partial(_pin_status, vault, name, "source", pinned.pin) for name, pinned in lock.pins()
    ]
    questions += [partial(_base_status, pinned) for pinned in sorted(bases)]
    questions += [partial(_pin_status, vault, p.name, "dependency", p) for p in packages.values()]
    with console.progress("Asking upstream", "pins"):
        return in_parallel(lambda ask: ask(), questions)


def _pin_status(
    vault: Vault, name: str, kind: Literal["source", "dependency"], pin: Pin
) -> PinStatus:
    if isinstance(pin, PackagePin):
        ask = partial(_package_state, vault, pin)
        files = (PackageFile(name=pin.name, filename=n, sha256=h) for n, h in pin.files.items())
        kept = any(map(vault.has, files))
    elif isinstance(pin, WheelsPin):
        ask, kept = partial(_wheels_state, vault, pin), any(map(vault.has, pin.files))
    elif isinstance(pin, GitPin):
        ask, kept = partial(_git_state, vault, pin), vault.has(pin)
    else:
        ask, kept = partial(_url_state, vault, pin), vault.has(pin)
    state, detail = _ask_upstream(ask)
    return PinStatus(
        name=name, kind=kind, pinned=describe(pin), state=state, detail=detail, in_vault=kept
    )


def _git_state(vault: Vault, pin: GitPin) -> UpstreamState:
    """Return the ref's state. A release tag counts as moved once a later release is out."""
    found, version = vault.repositories.state(pin), release_version(pin.ref)
    if found.state != "current" or not version:
        return found
    tags = vault.repositories.releases(pin.url)
    if newest := _later_release(tags, version):
        return UpstreamState(state="moved", detail=f"{tags[newest]} is out")
    return found


def _package_state(vault: Vault, pin: PackagePin) -> UpstreamState:
    """Compare a pin with the index. It has `moved` if it is yanked or not the newest."""
    try:
        listed = {link.filename: link for link in vault.links(pin.name)}
    except Gone as error:
        return UpstreamState(state="lost", detail=error.message)
    for name, sha256 in pin.files.items():
        if name not in listed or listed[name].sha256 not in (sha256, None):
            how = "has another hash" if name in listed else "is no longer listed"
            return UpstreamState(state="lost", detail=f"{name} {how}")
    notes = ["it has been yanked"] if any(listed[name].yanked for name in pin.files) else []
    if newest := _later_release(vault.versions(pin.name), pin.version):
        notes.append(f"{newest} is out")
    return UpstreamState(state="moved" if notes else "current", detail="; ".join(notes))


def _wheels_state(vault: Vault, pin: WheelsPin) -> UpstreamState:
    """Check that the wheels are still served, and whether their index has later ones."""
    for wheel in pin.files:
        if (found := _url_state(vault, wheel)).state == "lost":
            return found
    _, newest, _ = vault.newest_wheels(pin.url, pin.name)
    if newest == pin.version:
        return UpstreamState(state="current")
    return UpstreamState(state="moved", detail=f"{newest} is out")


def _url_state(vault: Vault, pin: UrlPin) -> UpstreamState:
    """Check that a file is still served. Its content is not compared."""
    if path := local_file(pin.url):
        return UpstreamState(state="current" if path.is_file() else "lost")
    try:
        vault.web.check_exists(pin.url)
    except Gone as error:
        return UpstreamState(state="lost", detail=error.message)
    return UpstreamState(state="current")


def _later_release(versions: Iterable[Version], pinned: str) -> Version | None:
    return max((v for v in versions if v > Version(pinned) and not v.is_prerelease), default=None)


def _base_status(pinned: str) -> PinStatus:
    image, _, digest = pinned.partition("@")

    def ask() -> UpstreamState:
        try:
            registry.digest(pinned)
        except Gone:
            return UpstreamState(state="lost", detail="its registry no longer has this digest")
        if (now := registry.digest(image)) != digest:
            return UpstreamState(state="moved", detail=f"the tag is now at {now}")
        return UpstreamState(state="current")

    state, detail = _ask_upstream(ask)
    short = digest.rpartition(":")[2][:12]
    return PinStatus(name=image, kind="base", pinned=short, state=state, detail=detail)


def _ask_upstream(ask: Callable[[], UpstreamState]) -> tuple[PinState, str]:
    try:
        found = ask()
    except Failure as failure:
        return "unknown", failure.message
    return "passed" if found.state == "moved" else found.state, found.detail
