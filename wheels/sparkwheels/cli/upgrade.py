"""The task that moves a profile forward unattended."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING

from sparkwheels.cli.cluster import IMAGE_HELP, LAUNCH_HELP, host_list
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.cli.pins import UPDATE_HELP, change_table
from sparkwheels.cli.wheels import BUILD_HELP
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number

if TYPE_CHECKING:
    from sparkwheels.workflows.pins.upgrade import Comparison, Upgrade


@command(
    "wheels.upgrade",
    tolerance="How much slower than the live release a model may be, in per cent (default: 10).",
    drift="How far a model's logprobs may move on average, beyond their noise (default: 0.1).",
    hosts="For models that need several nodes: a,b, or all (default: this machine alone).",
    engine=IMAGE_HELP["engine"],
    jobs=BUILD_HELP["jobs"],
    memory=BUILD_HELP["memory"],
    **UPDATE_HELP,
    **LAUNCH_HELP,
)
def upgrade(
    profile: str = DEFAULT_PROFILE,
    component: str = "",
    to: str = "",
    tolerance: str = "10",
    drift: str = "0.1",
    hosts: str = "",
    engine: str = "auto",
    jobs: str = "",
    memory: str = "",
    env: tuple[str, ...] = (),
    volume: tuple[str, ...] = (),
    interface: str = "",
) -> Outcome:
    """Update the pins and build; go live only if the profile's models answer alike, and as fast."""
    from sparkwheels.builder.budget import Budget
    from sparkwheels.deploy.containers.launch import parse_options
    from sparkwheels.workflows.pins.upgrade import UpgradeRequest, upgrade
    from sparkwheels.workflows.project import Project

    percent = whole_number("--tolerance", tolerance.strip().removesuffix("%"), 0, 100)
    if not re.fullmatch(r"\d*\.?\d+", drift.strip()):
        raise BadInput(f"--drift is {drift!r}", "Give a number, like 0.2.")
    project = Project.open(profile, engine)
    request = UpgradeRequest(
        Budget.choose(jobs, memory),
        parse_options(host_list(hosts), engine, env, volume, interface),
        percent,
        component,
        to,
        float(drift),
    )
    done = upgrade(project, request)
    for note in done.update.notes:
        console.warn(note)
    return _report(done)


def _report(done: "Upgrade") -> Outcome:
    changes, release = done.update.changes, done.release.id
    data = {
        "release": release,
        "previous": done.previous and done.previous.id,
        "promoted": done.is_new,
        "changes": [change.model_dump() for change in changes],
        "models": [
            {
                "model": model,
                "new": asdict(each.new.speed),
                "live": each.live and asdict(each.live.speed),
                "drift": each.drift,
            }
            for model, each in done.models.items()
        ],
    }
    if not done.is_new:
        return Outcome(data, [change_table(changes), f"Release {release} is live already."])
    rows = [row for model, each in done.models.items() for row in _rows(model, each)]
    speeds = console.table(["tokens a second", "prefill", "decode", "8 clients", "drift"], rows)
    verdict = f"Release {release} is live. Running servers keep theirs until restarted."
    return Outcome(data, [change_table(changes), "", speeds, "", verdict])


def _rows(model: str, comparison: "Comparison") -> list[tuple[str, ...]]:
    drift = "-" if comparison.drift is None else f"{comparison.drift:.3f}"
    rows: list[tuple[str, ...]] = []
    for label, measured, last in (
        (model, comparison.new, drift),
        ("  before", comparison.live, ""),
    ):
        if measured:
            speed = measured.speed
            rates = f"{speed.prefill:,.0f}", f"{speed.decode:,.1f}", f"{speed.concurrent:,.1f}"
            rows.append((label, *(rates if speed.decode else ("-", "-", "-")), last))
    return rows
