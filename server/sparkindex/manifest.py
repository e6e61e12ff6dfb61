"""Validate a release's manifest, and derive its requirements."""

from collections.abc import Mapping
from typing import Any

from packaging.markers import Marker
from packaging.version import Version

from sparkindex import names
from sparkindex.distribution import require_identity
from sparkindex.errors import Refused
from sparkindex.instructions import exact_requirement
from sparkindex.pythons import marker_for, require_one_for_each_python
from sparkindex.state import Manifest, all_wheels, pinned_hashes

FORMAT = 1


def validate(manifest: Manifest, profile: str) -> None:
    try:
        if manifest["format"] != FORMAT:
            raise Refused(f"this index takes releases of format {FORMAT} only; upgrade it")
        if manifest["profile"] != profile:
            raise Refused(f"the release is not one of profile {profile}")
        names.require_valid(manifest["id"], names.RELEASE, "release id")
        names.require_valid(manifest["cpu"], names.CPU, "CPU")
        for wheel in all_wheels(manifest):
            names.require_valid(wheel["sha256"], names.SHA256, "sha256")
            require_identity(wheel["filename"], wheel["name"], wheel["version"], "the manifest")
        for pin in manifest["dependencies"]:
            for filename, sha256 in pin["files"].items():
                names.require_valid(filename, names.FILENAME, "file name")
                names.require_valid(sha256, names.SHA256, "sha256")
        pins(manifest)  # This parses every version and marker.
        require_one_for_each_python(manifest)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Refused(f"the manifest is malformed: {error!r:.300}") from error
    if len(built_projects(manifest) - {names.METAPACKAGE}) != len(manifest["wheels"]):
        raise Refused(f"a release has one wheel for each name, and none for {names.METAPACKAGE}")


def built_projects(manifest: Manifest) -> set[str]:
    """Return the names of the release's own wheels."""
    return {names.project_name(wheel["name"]) for wheel in manifest["wheels"]}


def locked_dependencies(manifest: Manifest) -> list[dict[str, Any]]:
    """Return the dependencies that the release does not build."""
    ours = built_projects(manifest)
    return [pin for pin in manifest["dependencies"] if names.project_name(pin["name"]) not in ours]


def locked_files(manifest: Manifest) -> dict[str, str]:
    """Return the sha256 of each file of those dependencies, by file name."""
    return pinned_hashes(locked_dependencies(manifest))


def pins(manifest: Manifest) -> list[tuple[str, list[str]]]:
    """Return each exact requirement of the release, with its allowed hashes."""
    return [
        *(
            (_requirement(wheel | {"marker": marker_for(wheel, manifest)}), [wheel["sha256"]])
            for wheel in all_wheels(manifest)
        ),
        *(
            (_requirement(pin), sorted(pin["files"].values()))
            for pin in locked_dependencies(manifest)
        ),
    ]


def requirements_txt(manifest: Manifest, metapackage: str, metapackage_sha256: str) -> str:
    """Return every requirement with its hashes, given the metapackage's file name and hash."""
    stack = (exact_requirement(metapackage), [metapackage_sha256])
    lines = (
        " \\\n    ".join([requirement, *(f"--hash=sha256:{sha256}" for sha256 in hashes)])
        for requirement, hashes in (stack, *pins(manifest))
    )
    return "\n".join([f"# {title(manifest)}", *lines, ""])


def constraints_txt(releases: Mapping[str, Manifest | None]) -> str:
    """Return constraints that hold a host to one of these releases, whichever is for its CPU.

    `releases` has each manifest by its metapackage's file name. Dependencies are pinned with `===`,
    because another profile's `1.0+sm121a.KEY` would satisfy `==1.0`, and `-U` would keep it.
    """
    lines = []
    for metapackage, manifest in sorted(releases.items()):
        cpu = metapackage.removesuffix(".whl").rpartition("-linux_")[2]
        on_cpu = f'platform_machine == "{cpu}"'
        lines.append(f"{exact_requirement(metapackage)} ; {on_cpu}")
        for pin in locked_dependencies(manifest) if manifest else []:
            marker = f"({pin['marker']}) and {on_cpu}" if pin.get("marker") else on_cpu
            lines.append(_requirement(pin | {"marker": marker}, "==="))
    return "\n".join([*lines, ""])


def title(manifest: Manifest) -> str:
    return f"Release {manifest['id']} of profile {manifest['profile']}, for {manifest['cpu']}"


def _requirement(pin: dict[str, Any], operator: str = "==") -> str:
    exact = f"{names.project_name(pin['name'])}{operator}{Version(pin['version'])}"
    if not pin.get("marker"):
        return exact
    return f"{exact} ; {names.require_valid(str(Marker(pin['marker'])), r'[ -~]+', 'marker')}"
