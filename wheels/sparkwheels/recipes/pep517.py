"""Any project that has a PEP 517 build backend."""

import json
import re
import tomllib
from collections.abc import Mapping
from email.message import Message
from email.parser import HeaderParser
from pathlib import Path
from typing import Annotated, Any

from packaging.version import Version
from pydantic import Field

from sparkwheels.core import requirements, wheelfile
from sparkwheels.engines import Sandbox
from sparkwheels.recipes.base import Check, Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext, Costs
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure

IMPORTS = Check("load", SCRIPTS / "imports.py", "import_all", "imports")
Imports = Annotated[
    tuple[str, ...] | None,
    Field(description="The modules that smoke imports (default: its top-level ones)."),
]
VERSION_FILES = ("*version*", "*VERSION*", "*__about__.py", "*__init__.py")
COPYING_BACKENDS = {"setuptools", "setuptools-scm", "wheel", "hatchling", "hatch-vcs", "flit-core"}
IMPORT = re.compile(r"^\s*(?:from (\.?\w*)\S* import|import ([\w, ]+))", re.MULTILINE)
# Settings with which those backends compile something, or run the project's own code.
BUILD_STEP = re.compile(r"(ext|cffi).modules|libraries|cmdclass|distclass|setup_requires|\bhooks\b")


class Pep517(Recipe):
    checks = (IMPORTS,)
    packaging_files = ("*pyproject.toml", "*setup.py", "*setup.cfg", "*requirements*")

    cuda: bool = Field(False, description="Give its build nvcc and CUDA's headers.")
    subdirectory: str = Field(
        "",
        pattern=r"^([\w-][\w.-]*/?)*$",
        description="Where the project is, if not at the top of the source.",
    )
    imports: Imports = None

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        root = context.tree / self.subdirectory
        build_requires = [*backend_requires(root), *([context.toolkit] if self.cuda else [])]
        project = pyproject(root).get("project", {})
        static = has_static_metadata(root)
        pure = not self.cuda and is_plain_python(root)
        alone = pure and bool(self.needs)
        if self.needs and static:  # Its setup.py may import what is not built yet.
            name, version = project["name"], project["version"]
            requires = project.get("dependencies", ())
            return SourceMetadata(
                name, version, requires, build_requires, builds_alone=alone, pure=pure
            )
        sandbox = context.sandbox(build_requires).adding(pretend_version(context.version))
        out = call_hook(sandbox, "requires", "Asking for build requirements", self.subdirectory)
        if more := json.loads((out / "requires.json").read_text()):
            build_requires += more
            sandbox = context.sandbox(build_requires).adding(pretend_version(context.version))
        out = call_hook(sandbox, "metadata", "Asking for metadata", self.subdirectory)
        [metadata] = out.glob("*.dist-info/METADATA")
        found = HeaderParser().parsestr(files.read_text(metadata))
        requires = found.get_all("Requires-Dist", [])
        # These are only the likely files: a backend may compute metadata from any.
        watches = () if static else VERSION_FILES
        name, version = found["Name"], found["Version"]
        return SourceMetadata(
            name, version, requires, build_requires, watches=watches, builds_alone=alone, pure=pure
        )

    def build(self, context: BuildContext) -> WheelContents:
        static = has_static_metadata(context.tree / self.subdirectory)
        members = build_wheel(context, subdirectory=self.subdirectory)
        if not static:
            self._compare_with_lock(wheelfile.headers(members), context)
        return WheelContents(members, "built from source")

    def _compare_with_lock(self, built: Message, context: BuildContext) -> None:
        """Fail if the wheel would be published under metadata that is not its own."""
        from packaging.requirements import Requirement  # Slow to import.

        locked, differences = context.locked, []
        public = Version(built["Version"]).public
        if not self.version and Version(public) != Version(locked.version):
            differences.append(f"its version is {built['Version']}, not {locked.version}")
        needs = set(map(Requirement, built.get_all("Requires-Dist", [])))
        expected = set(map(Requirement, locked.requires))
        differences += sorted(f"it requires {line}" for line in needs - expected)
        differences += sorted(f"it does not require {line}" for line in expected - needs)
        if differences:
            raise Failure(
                f"{context.component} differs from its lock: {'; '.join(differences)}",
                f"Run pins.lock, or else pins.update --component {context.component}. If its "
                "version changes with every build, set `version` in the profile.",
            )


def has_static_metadata(root: Path) -> bool:
    """Say whether pyproject.toml itself gives the project's version and dependencies."""
    project = pyproject(root).get("project", {})
    return "version" in project and "dependencies" not in project.get("dynamic", ())


def is_plain_python(root: Path) -> bool:
    """Say whether a project's build only copies files. When in doubt, answer no."""
    system = pyproject(root).get("build-system", {})
    requires = set(map(requirements.name_of, system.get("requires", ())))
    if "backend-path" in system or not requires <= COPYING_BACKENDS:
        return False
    settings = (root / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    text = "\n".join(files.read_text(path) for path in settings if path.exists())
    imported = {"".join(names) for names in IMPORT.findall(text)}
    return imported <= {"setuptools", "pathlib", "os", "re"} and not BUILD_STEP.search(text)


def pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(files.read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"its pyproject.toml is malformed: {error}") from None


def backend_requires(root: Path) -> list[str]:
    """Return what the project's build backend needs, and the front end that calls it."""
    if not any((root / name).exists() for name in ("pyproject.toml", "setup.py")):
        raise BadInput(
            "its source has neither a pyproject.toml nor a setup.py",
            "If the project is further down, set `subdirectory`.",
        )
    return [*pyproject(root).get("build-system", {}).get("requires", ["setuptools"]), "build"]


def sdist_metadata(root: Path) -> Message:
    """Return the tree's PKG-INFO, which is empty unless the tree is an sdist."""
    path = root / "PKG-INFO"
    return HeaderParser().parsestr(files.read_text(path) if path.exists() else "")


def extras_in_sdist(root: Path) -> list[str]:
    return [
        line for line in sdist_metadata(root).get_all("Requires-Dist", []) if "extra ==" in line
    ]


def pretend_version(version: str) -> dict[str, str]:
    """Return the variables that tell a backend its version, since our trees have no .git."""
    return dict.fromkeys(("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION"), version)


def _hook_command(sandbox: Sandbox, hook: str, subdirectory: str) -> list[str]:
    files.remove(sandbox.root / "out")
    script = sandbox.script(SCRIPTS / "backend.py")
    return ["python", "-P", script, hook, sandbox.path(f"src/{subdirectory}"), sandbox.path("out")]


def call_hook(sandbox: Sandbox, hook: str, label: str, subdirectory: str = "") -> Path:
    """Call a hook of the build backend, and return the directory that holds its result."""
    sandbox.run(label, *_hook_command(sandbox, hook, subdirectory))
    return sandbox.root / "out"


def build_wheel(
    context: BuildContext, env: Mapping[str, str] = {}, subdirectory: str = "", costs: Costs = ()
) -> dict[str, wheelfile.Content]:
    sandbox = context.sandbox.adding({**pretend_version(context.locked.version), **env})
    argv = _hook_command(sandbox, "wheel", subdirectory)
    context.compile(sandbox, "building", *argv, costs=costs)
    [wheel] = (context.root / "out").glob("*.whl")
    return wheelfile.members(wheel)
