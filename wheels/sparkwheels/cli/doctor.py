from collections import Counter
from dataclasses import asdict
from itertools import groupby

from sparkwheels.cli import hints
from sparkwheels.cli.cluster import host_list
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.core.home import Home
from sparkwheels.util import console


@command(
    "doctor",
    hosts="Check a,b, or all in hosts.toml, and whether they agree (default: this machine).",
    python="A Python to examine (default: this one if it has vLLM, else the profile's image).",
    tag="An image to examine.",
)
def doctor(
    hosts: str = "",
    python: str = "",
    tag: str = "",
    profile: str = DEFAULT_PROFILE,
    release: str = "",
    engine: str = "auto",
    platform: str = "",
) -> Outcome:
    """Check that a host is ready to build and to serve."""
    from sparkwheels.doctor import DoctorRequest, examine

    nodes = host_list(hosts).hosts if hosts else ()
    request = DoctorRequest(Home.find(), profile, release, tag, python, engine, nodes, platform)
    checks = examine(request)
    text: list[console.Printable] = []
    for host, group in groupby(checks, key=lambda check: check.host if hosts else None):
        rows = [(check.name, check.status, check.detail) for check in group]
        text += [f"{host or 'All hosts'}:"] if hosts else []
        text.append(console.table(("check", "status", ""), rows))
    # Below the tables, a command has the whole width.
    remedies = [
        f"{check.name}{f' on {check.host}' if hosts and check.host else ''}: {check.hint}"
        for check in checks
        if check.hint
    ]
    text += ["", *map(hints.with_user_flags, remedies)]
    counts = Counter(check.status for check in checks)
    summary = ", ".join(f"{status}: {count}" for status, count in sorted(counts.items()))
    ok = not counts["failed"]
    return Outcome({"ok": ok, "checks": [asdict(c) for c in checks]}, [*text, summary], ok)
