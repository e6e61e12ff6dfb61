"""An export's catalog: the one signed file, which has the hash of every file that we read.

This is a stored format. Each name that becomes part of a path is checked as it is parsed.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue, ValidationError

from sparkindex import names
from sparkwheels.core.pins import Sha256
from sparkwheels.core.platforms import Cpu
from sparkwheels.exports import signing
from sparkwheels.exports.errors import Untrusted
from sparkwheels.util import paths
from sparkwheels.util.frozen import Frozen, fingerprint

FORMAT = 1
CATALOG = "catalog.signed"
LARGE_FILES = "files"
MANIFEST = "manifest.json"
LINKS = "links.json"
MAX_DOCUMENT_BYTES = 64 << 20  # Of the catalog, a manifest, a lock or a patch.


def _inside(path: str) -> str:
    if paths.escapes(path) or "/".join(paths.parts_of(path)) != path or not path.isprintable():
        raise ValueError(f"{path!r:.200} leads outside its folder")
    return path


RelativePath = Annotated[str, Field(min_length=1), AfterValidator(_inside)]
FlatName = Annotated[str, Field(pattern=f"^{names.FILENAME}$")]
ProfileName = Annotated[str, Field(pattern=f"^{names.PROFILE}$")]
ReleaseId = Annotated[str, Field(pattern=f"^{names.RELEASE}$")]
WheelKey = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
PartName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]{0,99}$")]
FolderUrl = Annotated[str, Field(pattern=r"^(https?://[!-~]+/)?$")]


class Document(Frozen):
    """A small file, which lies beside the pages."""

    sha256: Sha256
    size: int = Field(ge=0, le=MAX_DOCUMENT_BYTES)


class LargeFile(Frozen):
    """A wheel or a kept part, in the flat folder."""

    sha256: Sha256
    size: int = Field(ge=0)
    folder_url: FolderUrl = ""  # Where it is served, if not from the export's own files/.
    executable: bool = False  # Kept, because a wheel records the mode of each part.


class CachedWheel(Frozen):
    """What a build needs to know of a wheel, to take it or its parts."""

    name: str
    filename: FlatName
    inputs: dict[str, str]  # See `digests`.
    parts: tuple[PartName, ...] = ()


class ExportedRelease(Frozen):
    cpu: Cpu
    created: str
    smoke: dict[str, JsonValue]
    gpus: tuple[dict[str, str], ...] = ()
    definition: FlatName  # The folder, within the release's, of its profile, lock and patches.
    documents: dict[RelativePath, Document]  # By their paths within the release's folder.


class ExportPromotion(Frozen):
    release: ReleaseId
    cpu: Cpu
    serial: int  # The version of sparkwheels-stack.


class ExportedProfile(Frozen):
    releases: dict[ReleaseId, ExportedRelease] = {}
    history: tuple[ExportPromotion, ...] = ()

    def promoted(self) -> dict[Cpu, ExportPromotion]:
        return {promotion.cpu: promotion for promotion in self.history}


class Catalog(Frozen):
    format: Literal[1] = 1
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]  # The same in every copy of one export.
    # Rises with every change. It is the time in milliseconds, unless the clock was set back.
    serial: int = Field(0, ge=0, lt=10**14)
    files_url: FolderUrl = ""  # For the next files that are added.
    profiles: dict[ProfileName, ExportedProfile] = {}
    wheels: dict[WheelKey, CachedWheel] = {}
    files: dict[FlatName, LargeFile] = {}


def open_catalog(document: bytes, public_key: str, name: str) -> Catalog:
    """Verify a catalog's signature, and only then parse it. `name` is for errors."""
    content = signing.verify(document, public_key, name)
    try:
        table = json.loads(content)
        if table["format"] != FORMAT:
            message = f"{name} has format {table['format']!r:.20}, not {FORMAT}"
            raise Untrusted(message, "Upgrade sparkwheels.")
        return Catalog.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))!r:.300}: {first['msg']}"
    except (ValueError, LookupError, TypeError, RecursionError):
        reason = "it is not a catalog"
    raise Untrusted(f"{name} is signed, but not valid: {reason}", "Tell the publisher.")


def release_folder(profile: str, release_id: str) -> str:
    return f"{profile}/releases/{release_id}"


def part_file(part: str) -> str:
    """Return the name that a kept part has in the flat folder."""
    return f"{part}.bin"


def digests(inputs: Mapping[str, str]) -> dict[str, str]:
    """Shorten the inputs of a key, so that the catalog can still tell which of them differ."""
    return {label: fingerprint(value)[:12] for label, value in inputs.items()}
