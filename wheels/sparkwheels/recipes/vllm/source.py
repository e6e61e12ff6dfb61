"""vLLM from source.

We drive its CMake build ourselves and put the wheel together from three parts: the tree's Python,
the compiled libraries, and the metadata. The last two are kept under keys of their own, so a change
to Python alone starts no compiler and no container.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from sparkwheels import requirements, sources, wheelfile
from sparkwheels.errors import Failure
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check, Draft, Facts, Recipe, Survey
from sparkwheels.recipes.vllm import externals
from sparkwheels.recipes.vllm.common import CHECKS, unloadable, version_module
from sparkwheels.recipes.wants import PackageWant, Want
from sparkwheels.wheelfile import Members

if TYPE_CHECKING:
    from sparkwheels.build.job import Job

NATIVE = ("CMakeLists.txt", "cmake/", "csrc/", "setup.py", "tools/build_")
METADATA = ("pyproject.toml", "setup.py", "requirements/", "README", "LICENSE")
EXTERNAL = re.compile(r"vllm/(third_party/|vllm_flash_attn/|(?!_rust_)[^/]+\.so$)")
RUST = re.compile(r"vllm/(vllm-rs$|_rust_[^/]+\.so$)")
OUR_OWN_WHEELS = ("flashinfer-cubin", "flashinfer-jit-cache")  # setup.py leaves them out too.
RELEASE_CUTLASS = "vllm/third_party/fmha_sm100/cutlass/"
CUTLASS_FOLDERS = {
    "DIR": ".",
    "INCLUDE_DIR": "include",
    "TOOLS_UTIL_INCLUDE_DIR": "tools/util/include",
}
COSTS = (
    *((glob, 9_500_000_000, 175.0) for glob in ("*sm1[02]0*", "*sm90*", "*nvfp4_blockwise*")),
    ("*flash_fwd*", 5_000_000_000, 150.0),
    ("*marlin*", 2_000_000_000, 80.0),
)


class Vllm(Recipe):
    checks: ClassVar[tuple[Check, ...]] = CHECKS
    packaging_files: ClassVar[tuple[str, ...]] = (
        *("pyproject.toml", "requirements/*", "CMakeLists.txt", f"{externals.FOLDER}/*"),
    )

    externals: Literal["compile", "release"] = Field(
        "compile", description="FlashAttention and the other projects that vLLM's build fetches."
    )
    rust: Literal["release", "omit"] = Field(
        "release", description="The optional Rust front end, which we do not compile."
    )
    release: str = Field(
        "", description="The version whose wheel gives the above (default: the source's)."
    )
    cmake: dict[str, str] = Field({}, description="CMake variables, such as CMAKE_BUILD_TYPE.")

    def surveyed_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"externals", "rust", "release"})

    def refusal(self, path: str) -> str | None:
        return f"{path} is Rust, which is not compiled" if path.startswith("rust/") else None

    def survey(self, survey: Survey) -> Facts:
        wants: dict[str, Want] = {}
        if self.externals == "compile":
            wants |= {name: found.want for name, found in externals.read(survey.tree).items()}
        if "release" in (self.externals, self.rust):
            wants["release"] = PackageWant(f"vllm=={self.release or survey.version}")
        listed = requirements.read(survey.tree / "requirements/cuda.txt")
        requires = [line for line in listed if requirements.name_of(line) not in OUR_OWN_WHEELS]
        requires += pep517.extras_in_sdist(survey.tree)
        build_requires = [*pep517.backend_requires(survey.tree), survey.toolkit]
        return Facts("vllm", survey.version, requires, build_requires, wants)

    def build(self, job: "Job") -> Draft:
        python = wheelfile.tree_members(job.tree / "vllm", "vllm/")
        native_inputs = [self._digest(job, NATIVE), self.revision, self.externals, self.cmake]
        native_inputs += [
            value for key, value in job.target.identity.items() if self._compiled_with(key)
        ]
        metadata_inputs = [self._digest(job, METADATA), job.target.locked.version]
        native = job.archive("vllm", native_inputs, lambda: self._compile(job))
        metadata = job.archive("vllm-metadata", metadata_inputs, lambda: self._metadata(job))
        taken, notes = self._from_release(
            job, lambda name: name not in python and name not in native
        )
        members = {**taken, **python, **native, **metadata, **version_module(job.target.version)}
        theirs = (
            "; externals from the release wheel"
            if self.externals == "release"
            else ", externals too"
        )
        return Draft(members, f"kernels compiled here{theirs}", notes)

    def _compiled_with(self, label: str) -> bool:
        """Whether this input of the wheel is one of its libraries' too."""
        return label.startswith("input ") and (label == "input release") == (
            self.externals == "release"
        )

    def _digest(self, job: "Job", prefixes: tuple[str, ...]) -> str:
        return sources.tree_digest(job.tree, lambda path: path.startswith(prefixes))

    def _compile(self, job: "Job") -> Members:
        from sparkwheels.build.compilers import queue_length

        sandbox = job.sandbox
        variables = {"CMAKE_BUILD_TYPE": "Release"}
        for name, external in externals.read(job.tree).items():
            if self.externals == "compile":
                variables[external.variable] = sandbox.path(job.lay_out(name))
            elif name == "cutlass":
                variables[external.variable] = sandbox.path(self._release_cutlass(job))
        if self.externals == "release":
            for path in (job.tree / externals.FOLDER).glob("*.cmake"):
                path.write_text("")
        # FlashAttention 3 is some 190 files that only Hopper runs, and is built for any target.
        skipped = "" if any(arch.major == 9 for arch in job.archs) else "_vllm_fa3_C"
        argv = ["python", "-P", sandbox.script(Path(__file__).with_name("compile.py"))]
        argv += [sandbox.path(), str(queue_length(job.budget)), skipped]
        argv += [f"-D{name}={value}" for name, value in (variables | self.cmake).items()]
        job.compile(sandbox, "compiling", *argv, costs=COSTS)
        return wheelfile.tree_members(job.root / "native")

    def _release_cutlass(self, job: "Job") -> str:
        """The release wheel carries CUTLASS's headers, and the kernels need no more of it."""
        members = wheelfile.members(job.file("release"))
        headers = {
            name.removeprefix(RELEASE_CUTLASS): content
            for name, content in members.items()
            if name.startswith(RELEASE_CUTLASS)
        }
        if not headers:
            message = f"{job.file('release').name} has no CUTLASS headers to compile with"
            raise Failure(message, 'Set externals = "compile", as profile spark does.')
        cmake = "".join(
            f"get_filename_component(CUTLASS_{name} {folder} ABSOLUTE CACHE)\n"
            for name, folder in CUTLASS_FOLDERS.items()
        )
        wheelfile.extract(
            {**headers, "CMakeLists.txt": cmake.encode()}, job.root / "inputs/cutlass"
        )
        return "inputs/cutlass"

    def _metadata(self, job: "Job") -> Members:
        env = {"VLLM_TARGET_DEVICE": "cuda", "VLLM_VERSION_OVERRIDE": job.target.locked.version}
        sandbox = job.sandbox.adding(env)
        out = pep517.call_hook(sandbox, "metadata", f"{job.target.component}: writing its metadata")
        [folder] = out.glob("*.dist-info")
        header = wheelfile.wheel_header([f"cp38-abi3-linux_{job.project.cpu}"])
        return {**wheelfile.tree_members(folder, f"{folder.name}/"), f"{folder.name}/WHEEL": header}

    def _from_release(
        self, job: "Job", lacking: Callable[[str], bool]
    ) -> tuple[Members, list[str]]:
        release = job.file("release") if "release" in job.target.inputs else None
        members = wheelfile.members(release) if release else {}
        names = [name for name in members if RUST.match(name)] if self.rust == "release" else []
        notes = [
            "the Rust front end is the release wheel's"
            if names
            else "has no Rust front end (vllm-rs); the Python one serves"
        ]
        if release and self.externals == "release":
            useless, more = unloadable(job, release)
            names += [n for n in members if EXTERNAL.match(n) and lacking(n) and n not in useless]
            notes += more
        return {name: members[name] for name in names}, notes
