"""flashinfer-jit-cache: chosen modules, compiled ahead of time. Each is kept as it finishes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

from sparkwheels import console, wheelfile
from sparkwheels.engines import Sandbox
from sparkwheels.errors import BadInput, suggest
from sparkwheels.frozen import fingerprint
from sparkwheels.inside import gate
from sparkwheels.recipes.base import Check, Draft, Facts, Part, Recipe, Survey
from sparkwheels.recipes.flashinfer import python
from sparkwheels.recipes.flashinfer.sets import SETS, expand

if TYPE_CHECKING:
    from sparkwheels.build.job import Job

NAME = "flashinfer-jit-cache"
PACKAGE = "flashinfer_jit_cache"
NATIVE = tuple(
    f"flashinfer/data/{part}/" for part in ("csrc", "include", "cutlass", "cccl", "spdlog")
)
COSTS = (
    *((glob, 8_000_000_000, 200.0) for glob in ("*gemm*", "*cutlass*", "*fused_moe*", "*sm120*")),
    ("*fp4_quantization*", 3_000_000_000, 60.0),
    ("*prefill*", 2_000_000_000, 60.0),
)


@dataclass(frozen=True)
class Module:
    name: str
    ninja: str  # As the builder sees it, like `output` and `objects`.
    output: str
    objects: Sequence[str]
    kept: Path
    costs: Sequence[tuple[int, float]]  # Each object's memory and seconds.


class JitCache(Recipe):
    sources: ClassVar[tuple[str, ...]] = ()
    changes_often: ClassVar[bool] = False
    checks: ClassVar[tuple[Check, ...]] = (
        Check("load", python.CHECK_SCRIPT, "load_cache", "loads with JIT off"),
        Check("kernels", python.CHECK_SCRIPT, "run_kernels", "kernels match torch"),
    )

    modules: tuple[str, ...] = Field(
        ("@all",), description=f"Names, globs, and sets: {', '.join(SETS)}."
    )
    without: tuple[str, ...] = Field((), description="Modules to leave out, in the same terms.")

    @field_validator("modules", "without")
    @classmethod
    def _known_sets(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for word in given:
            if word.startswith("@") and word.lower() not in SETS:
                raise ValueError(f"there is no set {word!r}. {suggest(word, SETS)}")
        return tuple(sorted(set(given)))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {
            "modules": expand(self.modules),
            "without": expand(self.without),
        }

    def surveyed_settings(self) -> dict[str, Any]:
        return {}

    def survey(self, survey: Survey) -> Facts:
        version = python.needed_by(survey).version
        return Facts(NAME, version, [f"{python.NAME}=={version}"], [survey.toolkit, "ninja"])

    def build(self, job: "Job") -> Draft:
        modules = self.list_modules(job)
        missing = [module for module in modules if not module.kept.exists()]
        if len(missing) < len(modules):
            console.say(f"{job.target.component}: {len(modules) - len(missing)} modules are kept")
        self.compile_modules(job, missing)
        locked, tag = job.target.locked, f"py3-none-linux_{job.project.cpu}"
        requires = [("Requires-Dist", line) for line in locked.requires]
        members = wheelfile.new_dist_info(
            NAME, locked.version, tag, "FlashInfer's kernels", *requires
        )
        members |= {f"{PACKAGE}/jit_cache/{m.name}/{m.name}.so": m.kept for m in modules}
        archs = [arch.sm.replace("_", "") for arch in job.archs]
        members[f"{PACKAGE}/__init__.py"] = Path(__file__).with_name("shim.py").read_bytes()
        members[f"{PACKAGE}/build.json"] = json.dumps([job.target.version, archs]).encode()
        lacking = ", ".join(json.loads((job.root / "modules.json").read_text())["lacking"])
        notes = [f"left to run-time JIT, for lack of flashinfer-cubin's headers: {lacking}"]
        origin = f"{len(modules)} module{'s' * (len(modules) != 1)} compiled here"
        return Draft(members, origin, notes if lacking else [])

    def parts(self, job: "Job") -> list[Part]:
        return [
            Part(m.name, m.kept, m.costs, partial(self.compile_modules, modules=[m]))
            for m in self.list_modules(job)
        ]

    def list_modules(self, job: "Job") -> list[Module]:
        """Have FlashInfer write the chosen modules' build files. The longest comes first."""
        from sparkwheels.build.usage import known_costs

        if not (job.root / "modules.json").exists():
            sandbox = _sandbox(job)
            script = sandbox.script(Path(__file__).with_name("list_modules.py"))
            chosen = json.dumps([expand(self.modules), expand(self.without)])
            label = f"{job.target.component}: listing modules"
            sandbox.run(label, "python", "-P", script, sandbox.path(), chosen)
        listing = json.loads((job.root / "modules.json").read_text())
        for pattern in (word for word in self.modules if not word.startswith("@")):
            if not any(fnmatchcase(name, pattern) for name in listing["all"] + listing["lacking"]):
                message = f"{job.project.file}: FlashInfer has no module like {pattern!r}"
                raise BadInput(
                    message, f"{suggest(pattern, listing['all']):.200} {job.log} lists all."
                )
        native, known, modules = _native_digest(job), known_costs(job.project.home), []
        for found in listing["chosen"]:
            kept = job.part("flashinfer", [self.revision, native, found.pop("digest")])
            costs = [gate.estimate(path, known, list(COSTS)) for path in found["objects"]]
            modules.append(Module(**found, kept=kept, costs=costs))
        return sorted(modules, key=_longest_first)

    def compile_modules(self, job: "Job", modules: Sequence[Module]) -> None:
        """One ninja for all, so that no core waits for a module's last file."""
        from sparkwheels.build.compilers import queue_length

        if not modules:
            return
        sandbox = _sandbox(job).adding(writable={"parts": job.project.home.parts})
        lines = ["rule keep", "  command = cp $in parts/.$partial && mv parts/.$partial $out"]
        for module in modules:
            lines += [
                f"subninja {module.ninja}",
                f"build parts/{module.kept.name}: keep {module.output}",
            ]
            lines += [f"  partial = {job.target.key}-{module.kept.name}.partial"]
        (job.root / "modules.ninja").write_text("\n".join([*lines, ""]))
        outputs = [f"parts/{module.kept.name}" for module in modules]
        argv = ["ninja", "-f", "modules.ninja", f"-j{queue_length(job.budget)}", *outputs]
        job.compile(sandbox, "compiling", *argv, costs=COSTS)


def _longest_first(module: Module) -> tuple[float, float, str]:
    times = [seconds for _, seconds in module.costs]
    return -max(times), -sum(times), module.name


def _sandbox(job: "Job") -> Sandbox:
    from sparkwheels.build.compilers import LAUNCHER

    env = {
        "FLASHINFER_CUDA_ARCH_LIST": " ".join(map(str, job.archs)),
        "FLASHINFER_CXX_LAUNCHER": LAUNCHER,
        "FLASHINFER_NO_DOWNLOAD": "1",
        "FLASHINFER_NVCC_LAUNCHER": LAUNCHER,
    }
    return job.sandbox.adding(env)


def _native_digest(job: "Job") -> str:
    """Of the C++ and CUDA sources that FlashInfer's wheel carries."""
    rows = []
    for members in map(wheelfile.members, job.needed.values()):
        record = wheelfile.read(members[f"{wheelfile.dist_info(members)}/RECORD"]).decode()
        rows += [row for row in record.splitlines() if row.startswith(NATIVE)]
    return fingerprint(rows)
