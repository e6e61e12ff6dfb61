"""The small files that describe a release in an export: its manifest and its definition."""

from collections.abc import Mapping

from sparkwheels.core.release import Release
from sparkwheels.exports.catalog import MANIFEST
from sparkwheels.index import address, daemon
from sparkwheels.util import console, files, urls
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.exports import definition, portable
from sparkwheels.workflows.project import Project


def public_documents(project: Project, release: Release) -> tuple[dict[str, bytes], str]:
    """Return the files by their paths in the release's folder, and the definition's subfolder."""
    found = _find_definition(project, release)
    models = tuple(map(portable.portable_model, release.models))
    manifest = release.model_copy(update={"models": models}).model_dump_json(indent=1).encode()
    _require_portable(project, found)
    _require_nothing_private(project, {MANIFEST: manifest, **found})
    # Name the folder by its content: [image] can change within one release, while a reader is
    # still fetching the old files.
    digest = fingerprint({path: content.hex() for path, content in found.items()})
    folder = f"definition-{digest[:8]}"
    return {MANIFEST: manifest, **{f"{folder}/{path}": found[path] for path in found}}, folder


def _find_definition(project: Project, release: Release) -> definition.Definition:
    """Return today's profile if it still gives this release, or else the one that was kept."""
    is_own = not definition.pulled_from(project.home, release)
    if is_own and (lock := definition.lock_if_described(project, release)):
        for setting in portable.left_out(project.profile):
            console.warn(f"{setting} is this machine's own, and is not exported")
        return definition.definition_of(project, lock)
    if kept := definition.kept(project.home, release):
        return kept
    raise Failure(
        f"{project.file} no longer describes release {release.id}, and no copy was kept here",
        "Run wheels.all, and export the release that it makes.",
    )


def _require_portable(project: Project, found: definition.Definition) -> None:
    """Refuse local paths and secrets that a wheel records too, so they cannot be left out."""
    with project.home.scratch("export") as root:
        definition.write(found, root)
        _, settings, lock = definition.read(root, project.home, project.name)
        if setting := next(portable.local_references(settings, lock, root), None):
            raise BadInput(
                f"{setting} is on this machine, and an export holds no local path",
                "Name it by a URL that others can reach, or with `path`, and build again.",
            )
    for name, recipe in settings.components.items():
        if secrets := list(filter(urls.SECRET_NAME.search, recipe.env)):
            raise BadInput(
                f"components.{name}.env sets {secrets[0]}, which its wheel would publish",
                "Take it out of the profile, and build again.",
            )


def _require_nothing_private(project: Project, documents: Mapping[str, bytes]) -> None:
    """Refuse this machine's paths and token in free text, such as a patch or a variable."""
    token_file = daemon.token_path(project.home)
    tokens = [address.given_token(), token_file.exists() and files.read_text(token_file).strip()]
    private = {token: "the index's token" for token in tokens if token}
    for what, root in (("home", project.home.root), ("workspace", project.workspace.root)):
        if root and len(root.parts) > 2:  # A path like /src is no secret, and patches have it.
            private[f"{root}/"] = f"the {what}'s path"
    for text, what in private.items():
        for path, content in documents.items():
            if text.encode() in content:
                hint = "Take it out, and build again."
                raise BadInput(f"{path} holds {what}, which an export must not tell", hint)
