"""Write a recipe's output as a wheel, with our version number and a record of its inputs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from sparkwheels.builder.plan import Target
from sparkwheels.core import requirements, wheelfile
from sparkwheels.recipes.base import WheelContents
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

RECORD = "sparkwheels.json"
SIGNATURES = ("RECORD.jws", "RECORD.p7s")  # No longer valid once we change the wheel.


class Record(Frozen):
    """The inputs that a wheel was built from. It is stored in the wheel's dist-info."""

    format: Literal[1] = 1
    key: str
    inputs: dict[str, str]
    origin: str
    source: str
    patches: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def read_record(wheel: Path) -> Record:
    members = wheelfile.members(wheel)
    if (content := members.get(f"{wheelfile.dist_info(members)}/{RECORD}")) is None:
        raise Failure(f"{wheel.name} has no record of its inputs, so sparkwheels did not build it")
    return Record.model_validate_json(wheelfile.read(content))


def finalize_wheel(
    contents: WheelContents, target: Target, overrides: Sequence[str], directory: Path
) -> Path:
    """Write the finished wheel into `directory`, and return its path."""
    old = wheelfile.dist_info(contents.members).removesuffix(".dist-info")
    stem = f"{target.locked.name.replace('-', '_')}-{target.version}"
    members = {
        re.sub(rf"^{re.escape(old)}(?=\.(dist-info|data)/)", stem, name): content
        for name, content in contents.members.items()
        if not name.endswith(SIGNATURES)
    }
    header = wheelfile.headers(members, "WHEEL")
    tags = sorted(contents.tags or header.get_all("Tag", []))
    is_pure = str(header["Root-Is-Purelib"]).lower() == "true"
    record = Record(
        key=target.key,
        inputs=dict(target.identity),
        origin=contents.origin,
        source=target.describe_source(),
        patches=tuple(patch.name for patch in target.patches),
        notes=tuple(contents.notes),
    )
    info = f"{stem}.dist-info"
    metadata = wheelfile.read_info(members, "METADATA")
    members |= {
        f"{info}/METADATA": _rewrite_metadata(metadata, target, overrides),
        f"{info}/WHEEL": wheelfile.wheel_header(tags, pure=is_pure),
        f"{info}/{RECORD}": record.model_dump_json(indent=2).encode(),
    }
    fields = zip(*(tag.split("-") for tag in tags), strict=True)
    compressed_tags = "-".join(".".join(sorted(set(field))) for field in fields)
    path = directory / f"{stem}-{compressed_tags}.whl"
    directory.mkdir(parents=True, exist_ok=True)
    wheelfile.write(path, members, f"{info}/RECORD")
    return path


def _rewrite_metadata(text: str, target: Target, overrides: Sequence[str]) -> bytes:
    """Put our version and the profile's requirement overrides into a METADATA file."""
    head, gap, description = text.replace("\r\n", "\n").partition("\n\n")
    lines = []
    for line in head.split("\n"):
        field, _, value = line.partition(": ")
        if field == "Name" and requirements.canonical(value) != target.locked.name:
            raise Failure(
                f"{target.component} built {value}, but is locked as {target.locked.name}",
                f"Run pins.update --component {target.component}.",
            )
        if field == "Version":
            line = f"Version: {target.version}"
        elif field == "Requires-Dist":
            line = f"Requires-Dist: {requirements.override([value], overrides)[0]}"
        lines.append(line)
    return ("\n".join(lines) + gap + description).encode()
