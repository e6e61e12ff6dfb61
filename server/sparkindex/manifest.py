"""What the index needs of a release's manifest, and the requirements that follow from it."""

from typing import Any

from packaging.markers import Marker
from packaging.version import Version

from sparkindex import names
from sparkindex.distribution import require_identity
from sparkindex.errors import Refused
from sparkindex.state import FileRecord, Manifest

FORMAT = 1


def validate(manifest: Manifest, profile: str) -> None:
    try:
        if manifest["format"] != FORMAT:
            raise Refused(f"this index takes releases of format {FORMAT} only; upgrade it")
        if manifest["profile"] != profile:
            raise Refused(f"the release is not one of profile {profile}")
        names.checked(manifest["id"], names.RELEASE, "release id")
        names.checked(manifest["cpu"], names.CPU, "CPU")
        for wheel in manifest["wheels"]:
            names.checked(wheel["sha256"], names.SHA256, "sha256")
            require_identity(wheel["filename"], wheel["name"], wheel["version"], "the manifest")
        for pin in manifest["dependencies"]:
            for filename, sha256 in pin["files"].items():
                names.checked(filename, names.FILENAME, "file name")
                names.checked(sha256, names.SHA256, "sha256")
        pins(manifest)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refused(f"the manifest is malformed: {error!r:.300}") from error
    if len(built(manifest) - {names.METAPACKAGE}) != len(manifest["wheels"]):
        raise Refused(f"a release has one wheel for each name, and none for {names.METAPACKAGE}")


def built(manifest: Manifest) -> set[str]:
    return {names.project_name(wheel["name"]) for wheel in manifest["wheels"]}


def locked(manifest: Manifest) -> list[dict[str, Any]]:
    """The dependencies that come from elsewhere."""
    ours = built(manifest)
    return [pin for pin in manifest["dependencies"] if names.project_name(pin["name"]) not in ours]


def locked_files(manifest: Manifest) -> dict[str, str]:
    return {name: sha256 for pin in locked(manifest) for name, sha256 in pin["files"].items()}


def pins(manifest: Manifest) -> list[tuple[str, list[str]]]:
    """Each exact requirement of the release, with the hashes that it may have."""
    return [
        *((_requirement(wheel), [wheel["sha256"]]) for wheel in manifest["wheels"]),
        *((_requirement(pin), sorted(pin["files"].values())) for pin in locked(manifest)),
    ]


def requirements_txt(manifest: Manifest, metapackage: FileRecord) -> str:
    stack = (f"{names.METAPACKAGE}=={metapackage['version']}", [metapackage["sha256"]])
    lines = (
        " \\\n    ".join([requirement, *(f"--hash=sha256:{sha256}" for sha256 in hashes)])
        for requirement, hashes in (stack, *pins(manifest))
    )
    return "\n".join([f"# {title(manifest)}", *lines, ""])


def title(manifest: Manifest) -> str:
    return f"Release {manifest['id']} of profile {manifest['profile']}, for {manifest['cpu']}"


def _requirement(pin: dict[str, Any]) -> str:
    exact = f"{names.project_name(pin['name'])}=={Version(pin['version'])}"
    if not pin.get("marker"):
        return exact
    return f"{exact} ; {names.checked(str(Marker(pin['marker'])), r'[ -~]+', 'marker')}"
