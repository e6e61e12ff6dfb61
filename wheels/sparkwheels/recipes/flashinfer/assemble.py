"""Put FlashInfer's wheel together from one that its own backend has made, and the edited files."""

import shutil
from collections.abc import Collection
from pathlib import Path

from sparkwheels.core import wheelfile
from sparkwheels.recipes import pep517
from sparkwheels.recipes.context import BuildContext
from sparkwheels.util import files

BUILD_META = "flashinfer/_build_meta.py"
NO_DEFLATE = Path(__file__).with_name("no_deflate")
# Without these its build backend runs pip, and builds a transport that one GPU has no use for.
OFFLINE = {"BUILD_NVEP": "0", "FLASHINFER_BUILD_NO_PIP": "1"}


def assemble(context: BuildContext, *, set_version: bool) -> dict[str, wheelfile.Content]:
    """Return the wheel's members.

    The backend's wheel is kept. It is made again only if a patch does more than edit its files.
    """
    patched = context.tree.rename(context.root / "patched")
    edits = {
        path: member
        for path in context.patched_paths
        if (member := _member_of(path)) and (patched / path).is_file()
    }
    members = _packaged(context, patched, context.patched_paths - edits.keys(), set_version)
    if not members.keys() >= set(edits.values()):  # Only the backend knows where a new file goes.
        edits = {path: member for path, member in edits.items() if member in members}
        members = _packaged(context, patched, context.patched_paths - edits.keys(), set_version)
    return members | {member: patched / path for path, member in edits.items()}


def _member_of(path: str) -> str | None:
    """Return where the backend would put a file unchanged, if it ships it."""
    if path.startswith(("csrc/", "include/")):
        return f"flashinfer/data/{path}"
    is_module = path.startswith("flashinfer/") and path.endswith(".py")
    return path if is_module and path != BUILD_META else None


def _packaged(
    context: BuildContext, patched: Path, paths: Collection[str], set_version: bool
) -> dict[str, wheelfile.Content]:
    """Return what the backend makes of the source, with only these of its files patched."""
    changes = {path: _describe(patched / path) for path in sorted(paths)}
    identity = [context.source_hash, context.environment_hash, changes]

    def run_backend() -> wheelfile.Members:
        assert context.source is not None
        files.remove(context.tree)
        context.vault.lay_out(context.source, context.tree)
        for path, description in changes.items():
            files.remove(context.tree / path)
            if description:
                (context.tree / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(patched / path, context.tree / path, follow_symlinks=False)
        # FlashInfer accepts a jit-cache or cubins only of the version in BUILD_META.
        if set_version or not (context.tree / BUILD_META).exists():
            files.write_text(context.tree / "version.txt", context.locked.version)
            (context.tree / BUILD_META).unlink(missing_ok=True)
        search_path = f"{context.sandbox.script(NO_DEFLATE)}:{context.sandbox.env['PYTHONPATH']}"
        return pep517.build_wheel(context, OFFLINE | {"PYTHONPATH": search_path})

    return context.archive(
        "flashinfer-wheel", [*identity, context.locked.version, set_version], run_backend
    )


def _describe(path: Path) -> str | None:
    """Return all that packaging can see of a patched file, or None if it was deleted."""
    if path.is_symlink():
        return f"link to {path.readlink()}"
    return f"{path.stat().st_mode & 0o100:o} {files.sha256(path)}" if path.is_file() else None
