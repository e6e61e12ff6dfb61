"""flashinfer-python: its Python, and the sources from which it compiles kernels."""

from collections.abc import Collection
from pathlib import Path

from sparkwheels.core import requirements
from sparkwheels.core.pins import LockedComponent, Source
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check, Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.flashinfer.assemble import assemble
from sparkwheels.recipes.workload import GB, Workload
from sparkwheels.sources import Vault
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

NAME = "flashinfer-python"
CHECK_SCRIPT = Path(__file__).with_name("check.py")
# Besides those at the top, the files that locking and the cubin recipe read.
READ_BY_US = ("requirements/", "flashinfer/artifacts.py", "flashinfer/jit/cubin_loader.py")


class FlashInfer(Recipe):
    compiles = False
    changes_often = False
    packaging_files = (
        "pyproject.toml",
        "requirements.txt",
        "version.txt",
        "flashinfer/artifacts.py",
    )
    checks = (
        Check(
            "load", CHECK_SCRIPT, "compile_module", "compiles a module at run time", 900, slow=True
        ),
    )

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        stated = context.tree / "version.txt"
        version = files.read_text(stated).strip() if stated.exists() else context.version
        requires = list(requirements.read(context.tree / "requirements.txt"))
        build_requires = pep517.backend_requires(context.tree)
        return SourceMetadata(NAME, version, requires, build_requires, pure=True)

    def workload(self, context: BuildContext) -> Workload:
        return Workload(seconds=60, disk=GB)  # It ships CUTLASS's headers.

    def lay_out(
        self, vault: Vault, source: Source, tree: Path, only: Collection[str] | None = None
    ) -> None:
        def is_wanted(path: str) -> bool:
            return only is None or path in only or "/" not in path or path.startswith(READ_BY_US)

        vault.lay_out(source, tree, is_wanted)

    def build(self, context: BuildContext) -> WheelContents:
        return WheelContents(assemble(context, set_version=bool(self.version)), "built from source")


def needed_by(context: SourceContext) -> LockedComponent:
    """Return the flashinfer-python that a jit-cache or cubin component is built for."""
    for component in context.needed.values():
        if component.name == NAME:
            return component
    raise BadInput(
        f"it has to need the component that builds {NAME}", 'Add needs = ["flashinfer"].'
    )
