"""The index tasks' results, each as data and as text."""

import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from sparkindex import instructions
from sparkindex.errors import Missing
from sparkindex.settings import USER
from sparkindex.state import Manifest, State, gpu_sentence, live, newest_first, standing
from sparkindex.store import Store
from sparkwheels.cli.command import Outcome
from sparkwheels.core.home import Home
from sparkwheels.core.release import METAPACKAGE, Release
from sparkwheels.index import address, catalogue, daemon, hosts
from sparkwheels.index.client import Index
from sparkwheels.index.options import Options
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput

if TYPE_CHECKING:
    from sparkwheels.workflows.releases.verify_index import Verification

STATUS_SECONDS = 10
ABSENT = "-"
MAIN_WHEEL_COLUMNS = 20  # What the other columns leave of 80.


def status(home: Home) -> Outcome:
    if address.is_remote():
        index = Index(address.remote())
        data = {"running": True, "url": index.url, "private": index.health["private"]}
        return Outcome(data, [f"The index at {index.url}/ answers."])
    return own_status(home)


def own_status(home: Home) -> Outcome:
    server = daemon.running(home)
    if server is None:
        text = "The index is not running. Start it with index.up."
        return Outcome({"running": False, "store": home.index}, [text], ok=False)
    options, healthy = server.options, daemon.answers(server, STATUS_SECONDS)
    data = {
        "running": True,
        "healthy": healthy,
        "pid": server.pid,
        "url": options.own_url,
        "public_url": options.public_url if options.is_shared else None,
        "private": options.private,
        "upstream": server.upstream,
        "store": home.index,
    }
    verb = "is running" if healthy else "is not healthy"
    lines = [
        f"The index {verb} at {options.own_url}/ (process {server.pid}).",
        f"Store: {home.index}",
        *([f"Log: {daemon.log_path(home)}"] if server.background else []),
        f"Other names go to: {server.upstream or 'nowhere'}",
        f"Reading needs {'a' if options.private else 'no'} token.",
        hosts.serving_hint(home) or f"Other hosts use {options.public_url}/; see index.client.",
    ]
    return Outcome(data, ["\n".join(lines)], healthy)


def client_settings(home: Home, profile: str, release: Release | None) -> Outcome:
    """Show how a host follows the profile, or stays on one release of it."""
    root, requirement = hosts.public_url(home), METAPACKAGE
    url = instructions.simple_url(root, profile, release.id if release else "")
    with catalogue.reading(home) as index:
        state = catalogue.known_state(index, profile)
        manifest = _manifest_to_install(index, state, profile, release)
    if release:
        requirement = instructions.exact_requirement(state["releases"][release.id]["metapackage"])
    trusted = instructions.trusted_host(url)
    netrc = f"machine {urlsplit(url).hostname} login {USER} password READ_TOKEN"
    data: dict[str, Any] = {
        "index_url": url,
        "pip": instructions.pip_line(url, requirement),
        "uv": instructions.uv_line(url, requirement),
        "pip_conf": f"[global]\nindex-url = {url}"
        + (f"\ntrusted-host = {trusted}" if trusted else ""),
        "uv_toml": f'[[index]]\nurl = "{url}"\ndefault = true',
        "netrc": netrc if hosts.is_private(home) else None,
        "cuda_home": instructions.CUDA_HOME_LINE,
        "pip_recipe": instructions.pip_recipe(manifest, url, requirement),
        "uv_recipe": instructions.uv_recipe(manifest, url, requirement),
    }
    sections = {
        "First, in ~/.netrc, with what `sparkwheels index.token --read` prints": data["netrc"],
        "Install or upgrade with pip": "\n".join(data["pip_recipe"]),
        "Or with uv": "\n".join(data["uv_recipe"]),
        "To make it the default: ~/.config/pip/pip.conf": data["pip_conf"],
        "To make it the default: ~/.config/uv/uv.toml": data["uv_toml"],
    }
    if hint := hosts.serving_hint(home):
        console.warn(hint)
    return Outcome(
        data, ["\n\n".join(f"# {key}\n{text}" for key, text in sections.items() if text)]
    )


def dockerfile(home: Home, release: Release) -> Outcome:
    from sparkindex.dockerfile import render

    if hint := hosts.serving_hint(home):
        console.warn(hint)
    text = render(release.model_dump(mode="json"), hosts.public_url(home), hosts.is_private(home))
    return Outcome({"release": release.id, "dockerfile": text}, [text.rstrip("\n")])


def _manifest_to_install(
    index: Store | Index, state: State, profile: str, release: Release | None
) -> Manifest | None:
    if release:
        return release.model_dump(mode="json")
    cpus = sorted(live(state))  # A Spark's aarch64 comes first.
    return index.promoted(profile, cpus[0]) if cpus else None


def releases(home: Home, profile: str) -> Outcome:
    root = hosts.public_url(home)
    with catalogue.reading(home) as index:
        state = catalogue.known_state(index, profile)
        rows: list[dict[str, Any]] = [
            {
                "id": release,
                "standing": standing(state, release),
                "cpu": kept["cpu"],
                "created": kept["created"],
                "smoke": kept["smoke"]["depth"] if kept["smoke"] else None,
                "gpus": kept.get("gpus", []),
                "speeds": kept.get("speeds", {}),
                "mirrored": kept["mirrored"],
                "url": instructions.simple_url(root, profile, release),
                "wheels": _wheel_versions(index, profile, release),
            }
            for release in newest_first(state)
            for kept in [state["releases"][release]]
        ]
    table = console.table(
        ["release", "standing", "cpu", "staged (UTC)", "smoke", "main wheel"],
        [
            [
                *(row[key] for key in ("id", "standing", "cpu")),
                row["created"][:16].replace("T", " "),
                row["smoke"] or ABSENT,
                _main_wheel(row["wheels"]),
            ]
            for row in rows
        ],
    )
    text: list[console.Printable] = [table if rows else f"Profile {profile} has no releases yet."]
    notes = [
        f"{release}: {note}"
        for release in newest_first(state)
        for note in _release_notes(state, release)
    ]
    text += ["", *notes] if notes else []
    speeds = [
        [row["id"], model, f"{speed['prefill']:,.0f}", f"{speed['decode']:,.1f}"]
        for row in rows
        for model, speed in row["speeds"].items()
        if speed["decode"]
    ]
    if speeds:
        text += ["", console.table(["release", "model", "prefill/s", "decode/s"], speeds)]
    return Outcome({"profile": profile, "releases": rows}, text)


def _main_wheel(versions: dict[str, str]) -> str:
    """Name a release by its first wheel. --json and --compare show the rest."""
    for name, version in versions.items():
        return console.shorten(f"{name} {version.partition('+')[0]}", MAIN_WHEEL_COLUMNS)
    return "damaged manifest"


def _release_notes(state: State, release: str) -> Iterator[str]:
    kept = state["releases"][release]
    if kept.get("gpus") or standing(state, release) == "promoted":
        yield gpu_sentence(kept)
    if kept["mirrored"]:
        yield "Its dependencies are mirrored."


def _wheel_versions(index: Store | Index, profile: str, release: str) -> dict[str, str]:
    try:
        wheels = index.manifest(profile, release)["wheels"]
    except (Missing, BadInput):  # As the store and the client each say that it is unreadable.
        return {}
    return {wheel["name"]: wheel["version"] for wheel in wheels}


def verification(result: "Verification", dry_run: bool) -> Outcome:
    lines = [
        f"{verdict} in {each['profile']} {each['release'] or ''}".strip() + f":\n  {each['name']}"
        for verdict, found in (("Repaired", result.repaired), ("Damaged", result.remaining))
        for each in found
    ]
    summary = f"Hashed {result.checked} files. "
    if not result.remaining:
        summary += "Nothing that a release or an upload needs is damaged now."
    elif dry_run:
        summary += "Run this without --dry-run to repair them."
    else:
        summary += (
            "This host has no good copy of what is still damaged. Run index.verify on the host "
            "that built it, build it again with wheels.all, or upload it again with twine."
        )
    data = {"checked": result.checked, "repaired": result.repaired, "damaged": result.remaining}
    return Outcome(data, [*lines, summary], ok=not result.remaining)


def comparison(old: Release, new: Release) -> Outcome:
    before, after = dict(_comparable_fields(old)), dict(_comparable_fields(new))
    changes = [
        {"what": what, "from": before.get(what), "to": after.get(what)}
        for what in before | after
        if before.get(what) != after.get(what)
    ]
    rows = [[each or "none" for each in change.values()] for change in changes]
    text = console.table(("what differs", old.id, new.id), rows) if rows else "They do not differ."
    return Outcome({"from": old.id, "to": new.id, "changes": changes}, [text])


def _comparable_fields(release: Release) -> Iterator[tuple[str, str]]:
    yield "arch", ", ".join(release.arch)
    for setting in ("cpu", "python", "driver", "base"):
        yield setting, str(getattr(release, setting))
    for wheel in release.wheels:
        yield f"wheel {wheel.name}", wheel.version
        yield f"source of {wheel.name}", wheel.source
        yield from ((f"patch {patch} on {wheel.name}", "applied") for patch in wheel.patches)
    for pin in release.dependencies:
        yield f"dependency {pin.name}{f' ; {pin.marker}' if pin.marker else ''}", pin.version


def systemd_unit(home: Home, options: Options, reset: bool = False) -> Outcome:
    """Show a user unit that runs index.serve with these options, from this installation."""
    if reset:
        flags = [*options.flags(), "--reset"]
    else:
        flags = daemon.with_last_restrictions(home, options).flags()
    argv = [sys.executable, "-P", "-m", "sparkwheels", "index.serve", *flags]
    lines = [
        "[Unit]",
        "Description=sparkwheels index",
        "",
        "[Service]",
        f"Environment={_systemd_quote(f'SPARKWHEELS_HOME={home.root}')}",
        f"ExecStart={' '.join(_systemd_quote(word).replace('$', '$$') for word in argv)}",
        "Restart=on-failure",
        "RestartSec=5",
        "NoNewPrivileges=yes",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    if address.given_token():
        console.warn(f"the service takes its token from {home.root / 'index-token'}")
    return Outcome({"unit": "\n".join([*lines, ""])}, ["\n".join(lines)])


def _systemd_quote(word: str) -> str:
    if shlex.quote(word) != word:
        escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        word = f'"{escaped}"'
    return word.replace("%", "%%")
