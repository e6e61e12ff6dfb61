"""What wheels.plan prints."""

from typing import TYPE_CHECKING, Any

from sparkwheels.builder.estimate import WheelEstimate
from sparkwheels.util import console
from sparkwheels.workflows.building.forecast import Forecast

if TYPE_CHECKING:
    from rich.console import RenderableType

COLUMNS = ("component", "version", "action", "time", "why")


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
                "inputs": target.identity,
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


def as_text(forecast: Forecast) -> "list[RenderableType]":
    total, rows = forecast.estimate, []
    for wheel in forecast.wheels:
        estimate = total.wheels.get(wheel.target.component)
        action = _action(estimate) if estimate else wheel.action
        time = (
            console.rough_duration(estimate.seconds)
            if estimate and estimate.kind != "unknown"
            else ""
        )
        why = "\n".join(wheel.why)
        rows.append((wheel.target.component, wheel.target.version, action, time, why))
    text: list[RenderableType] = [console.table(COLUMNS, rows)]
    if total.wheels:
        line = (
            f"About {console.rough_duration(total.seconds)}, and {console.size(total.disk)} of disk"
        )
        if total.compiles.files:
            line += (
                f"; up to {total.compiles.files} files, in {console.size(total.memory)} of memory"
            )
        unknown = [name for name, wheel in total.wheels.items() if wheel.kind == "unknown"]
        left_out = ", ".join(["downloads", *(f"what {name} compiles" for name in unknown)])
        text.append(f"{line}. That leaves out {left_out} and smoke.")
    return text


def _action(estimate: WheelEstimate) -> str:
    if estimate.kind == "compile":
        return f"compile {estimate.compiles.files} files"
    return "repack" if estimate.kind == "repack" else "build"
