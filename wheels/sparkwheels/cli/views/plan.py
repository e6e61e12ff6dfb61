"""What wheels.plan prints."""

import re
from collections.abc import Sequence
from typing import Any

from sparkwheels.builder.estimate import Estimate, WheelEstimate
from sparkwheels.util import console
from sparkwheels.workflows.building.forecast import Forecast

COLUMNS = ("component", "version", "action", "time")
CHANGES_NAMED = 3
LONGEST_CHANGE = 60
_CHANGE = re.compile(r"(?P<label>[^:]+): (?P<before>.*) -> (?P<after>.*)", re.DOTALL)
_HASH = re.compile(r"[0-9a-f]{12}")


def as_data(forecast: Forecast) -> dict[str, Any]:
    total, wheels = forecast.estimate, []
    for wheel in forecast.wheels:
        target, estimate = wheel.target, total.wheels.get(wheel.target.component)
        wheels.append(
            {
                "component": target.component,
                "version": target.version,
                "key": target.key,
                "action": wheel.action,
                "why": wheel.why,
                "inputs": {"cpu": "any", **target.identity},  # A pure wheel's key names no CPU.
                "kind": estimate.kind if estimate else None,
                "files": estimate.compiles.files if estimate else 0,
                "seconds": round(estimate.seconds) if estimate else 0,
            }
        )
    costs = {
        "files": total.compiles.files,
        "cpu_seconds": round(total.compiles.cpu_seconds),
        "seconds": round(total.seconds),
        "memory": total.memory,
        "disk": total.disk,
    }
    return {"wheels": wheels, "estimate": costs}


def as_text(forecast: Forecast) -> list[console.Printable]:
    total, rows, reasons = forecast.estimate, [], []
    for wheel in forecast.wheels:
        name, estimate = wheel.target.component, total.wheels.get(wheel.target.component)
        action, time = str(wheel.action), ""
        if estimate:
            action = _action(estimate)
            time = "" if estimate.kind == "unknown" else console.rough_duration(estimate.seconds)
        rows.append((name, wheel.target.version.partition("+")[0], action, time))
        reasons += [(name, in_few_words(wheel.why))] if wheel.why else []
    text: list[console.Printable] = [console.table(COLUMNS, rows)]
    if reasons:
        alike = len(reasons) == len(rows) > 1 and len({why for _, why in reasons}) == 1
        text += ["", f"Why: {reasons[0][1]}." if alike else console.table(("why", ""), reasons)]
    return [*text, "", _cost(total)] if total.wheels else text


def in_few_words(why: Sequence[str]) -> str:
    """Sum up the reasons to build a wheel. Hashes and long lists are left to --json."""
    shown, labels = [], []
    for reason in why:
        change = _CHANGE.fullmatch(reason)
        if not change:
            shown.append(reason)
        elif change["label"] == "recipe":  # Nearly every other input then differs too.
            before, after = (change[side].partition(",")[0] for side in ("before", "after"))
            return "its recipe was revised" if before == after else f"recipe: {before} -> {after}"
        elif len(reason) <= LONGEST_CHANGE and not _HASH.search(reason):
            shown.append(reason.replace('"', ""))
        else:
            labels.append(change["label"].removeprefix("needs ").removeprefix("input "))
    more = max(len(shown) - CHANGES_NAMED, 0) + max(len(labels) - CHANGES_NAMED, 0)
    changed = [*labels[:CHANGES_NAMED], *([f"{more} more"] if more else [])]
    return "; ".join(
        [*shown[:CHANGES_NAMED], *([f"changed: {', '.join(changed)}"] if changed else [])]
    )


def _cost(total: Estimate) -> str:
    left = " more" if total.resumes else ""
    line = f"About {console.rough_duration(total.seconds)}{left}"
    line += f", and {console.size(total.disk)} of disk"
    if total.compiles.files:
        line += f"; up to {total.compiles.files} files, in {console.size(total.memory)} of memory"
    unknown = [name for name, wheel in total.wheels.items() if wheel.kind == "unknown"]
    left_out = f", and what is compiled for {', '.join(unknown)}" if unknown else ""
    return f"{line}.\nThat leaves out downloads{left_out}."


def _action(estimate: WheelEstimate) -> str:
    if estimate.kind == "compile":
        return f"compile {estimate.compiles.files} files"
    return "repack" if estimate.kind == "repack" else "build"
