"""Make sparkwheels-stack, the wheel whose requirements are one whole release."""

import base64
import hashlib
import io
import zipfile

from packaging.utils import parse_wheel_filename

from sparkindex import names
from sparkindex.distribution import add_distribution
from sparkindex.manifest import pins, title
from sparkindex.pythons import requires_python
from sparkindex.state import Manifest
from sparkindex.store import Store


def publish(store: Store, manifest: Manifest, serial: int) -> str:
    """Store the metapackage that has this serial number, and return its file name."""
    filename, data = build(manifest, serial)
    with store.incoming() as incoming:
        incoming.write(data)
        add_distribution(store, filename, incoming)
    return filename


def build(manifest: Manifest, serial: int) -> tuple[str, bytes]:
    """Return the file name and the bytes of the metapackage that has this serial number."""
    filename = names.metapackage_filename(manifest, serial)
    _, version, _, (tag,) = parse_wheel_filename(filename)
    stem = filename.removesuffix(f"-{tag}.whl")
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {names.METAPACKAGE}",
        f"Version: {version}",
        f"Summary: {title(manifest)}",
        *([f"Requires-Python: {versions}"] if (versions := requires_python(manifest)) else []),
        *(f"Requires-Dist: {requirement}" for requirement, _ in pins(manifest)),
    ]
    wheel = ["Wheel-Version: 1.0", "Generator: sparkindex", "Root-Is-Purelib: false", f"Tag: {tag}"]
    members = {
        f"{stem}.dist-info/METADATA": "\n".join([*metadata, ""]),
        f"{stem}.dist-info/WHEEL": "\n".join([*wheel, ""]),
    }
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join(map(_record_line, members, members.values())) + f"{record},,\n"
    return filename, _zip(members)


def _record_line(path: str, text: str) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(text.encode())}\n"


def _zip(members: dict[str, str]) -> bytes:
    """Return a zip with no compression or dates, so that a release always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in members.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, text)
    return buffer.getvalue()
