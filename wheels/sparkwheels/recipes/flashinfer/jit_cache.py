"""flashinfer-jit-cache: chosen modules, compiled ahead of time. Each is kept as it finishes."""

import fnmatch
import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator

from sparkwheels.core import wheelfile
from sparkwheels.engines import Sandbox
from sparkwheels.recipes.base import (
    Check,
    Part,
    Recipe,
    SourceContext,
    SourceMetadata,
    WheelContents,
)
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.flashinfer import python
from sparkwheels.recipes.flashinfer.costs import FILE_COSTS, module_cost
from sparkwheels.recipes.flashinfer.sets import SETS, expand
from sparkwheels.recipes.workload import GB, Compiles, Workload
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, suggest
from sparkwheels.util.frozen import fingerprint

NAME = "flashinfer-jit-cache"
PACKAGE = "flashinfer_jit_cache"
LISTING = Path(__file__).with_name("listing")
KERNEL_CHECK = Path(__file__).with_name("kernel_check.py")
NATIVE = tuple(
    f"flashinfer/data/{part}/" for part in ("csrc", "include", "cutlass", "cccl", "spdlog")
)
ModuleListing = dict[str, Any]  # modules.json, as listing/__main__.py writes it.


@dataclass(frozen=True)
class JitModule:
    """One library to compile."""

    names: Sequence[str]  # Several, where FlashInfer asks for the same code under each.
    ninja: str  # As the builder sees it, like `output` and `objects`.
    output: str
    objects: Sequence[str]
    kept: Path
    costs: Sequence[tuple[int, float]]  # Each object's memory and seconds.


class JitCache(Recipe):
    sources = ()
    has_parts = True
    changes_often = False
    checks = (
        Check("load", python.CHECK_SCRIPT, "load_cache", "loads with JIT off"),
        Check("kernels", KERNEL_CHECK, "run_kernels", "kernels match torch"),
    )

    modules: tuple[str, ...] = Field(
        ("@all",),
        description=f"Names, globs, and sets: {', '.join(SETS)}. A glob chooses from "
        "FlashInfer's own list. Any other module that it can generate is given by its full name.",
    )
    without: tuple[str, ...] = Field((), description="Modules to leave out, in the same terms.")
    learned: tuple[str, ...] = Field(
        (),
        description="More names, which `models.learn` writes. One that this FlashInfer cannot "
        "generate is left out with a note.",
    )

    @field_validator("modules", "without")
    @classmethod
    def _known_sets(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for word in given:
            if word.startswith("@") and word.lower() not in SETS:
                raise ValueError(f"there is no set {word!r}. {suggest(word, SETS)}")
        return tuple(sorted(set(given)))

    def settings(self) -> dict[str, Any]:
        settings = super().settings() | {"modules": self.wanted(), "without": expand(self.without)}
        settings.pop("learned", None)  # They are among the modules.
        return settings

    def wanted(self) -> list[str]:
        """Return the names and globs of the modules to build, before `without` is applied."""
        return expand([*self.modules, *self.learned])

    def with_kernels(self, modules: Collection[str]) -> Self:
        return self.model_copy(update={"learned": (*self.learned, *sorted(modules))})

    def metadata_settings(self) -> dict[str, Any]:
        return {}

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        version = python.needed_by(context).version
        return SourceMetadata(
            NAME, version, [f"{python.NAME}=={version}"], [context.toolkit, "ninja"]
        )

    def build(self, context: BuildContext) -> WheelContents:
        modules = self.list_modules(context)
        missing = [module for module in modules if not module.kept.exists()]
        if len(missing) < len(modules):
            kept = sum(len(module.names) for module in modules if module not in missing)
            console.say(f"{context.component}: {kept} modules are kept")
        self.compile_modules(context, missing)
        libraries = {name: module.kept for module in modules for name in module.names}
        origin = f"{len(libraries)} module{'s' * (len(libraries) != 1)} compiled here"
        return WheelContents(_members(context, libraries), origin, self._notes(context))

    def workload(self, context: BuildContext) -> Workload:
        names = set(expand(self.modules)) - set(expand(self.without))
        total = sum(map(module_cost, names), Compiles())
        return Workload(in_parts=total, seconds=30, disk=GB // 5 + total.files * 5_000_000)

    def parts(self, context: BuildContext) -> list[Part]:
        return [
            Part(m.names[0], m.kept, m.costs, partial(self.compile_modules, modules=[m]))
            for m in self.list_modules(context)
        ]

    def list_modules(self, context: BuildContext) -> list[JitModule]:
        """Return the chosen modules, with their build files written. The longest comes first."""
        listing = self._listing(context)
        for word in self.modules:
            if not word.startswith("@"):
                _require_match(word, listing, context)
        native = _native_digest(context)
        modules = [
            JitModule(
                names=found["names"],
                ninja=found["ninja"],
                output=found["output"],
                objects=found["objects"],
                kept=context.part("flashinfer", [self.revision, native, found["digest"]]),
                costs=context.estimate(found["objects"], FILE_COSTS),
            )
            for found in listing["chosen"]
        ]
        return sorted(modules, key=_longest_first)

    def _listing(self, context: BuildContext) -> ModuleListing:
        """Return what the program in listing/ says of the chosen modules. It runs only once."""
        result = context.root / "modules.json"
        if not result.exists():
            sandbox = _sandbox(context)
            program = sandbox.script(LISTING)
            choice = json.dumps([self.wanted(), expand(self.without)])
            label = f"{context.component}: listing modules"
            sandbox.run(label, "python", program, sandbox.path(), choice)
        listing: ModuleListing = json.loads(result.read_text())
        return listing

    def _notes(self, context: BuildContext) -> list[str]:
        """Say which of the chosen modules are not in the wheel."""
        listing = self._listing(context)
        left_out = {
            "left to run-time JIT, for lack of flashinfer-cubin's headers": listing["lacking"],
            "left out, as this FlashInfer has none for the arch": listing["unavailable"],
        }
        return [f"{reason}: {', '.join(names)}" for reason, names in left_out.items() if names]

    def compile_modules(self, context: BuildContext, modules: Sequence[JitModule]) -> None:
        """Compile these modules in one run of ninja, so that no core waits for a module to end."""
        if not modules:
            return
        sandbox = _sandbox(context).adding(writable={"parts": context.parts_folder})
        lines = ["rule keep", "  command = $keep"]
        for module in modules:
            lines.append(f"subninja {module.ninja}")
            lines.append(f"build parts/{module.kept.name}: keep {module.output}")
            keep = shlex.join(context.keep_command(module.output, module.kept.name))
            lines.append(f"  keep = {keep.replace('$', '$$')}")
        (context.root / "modules.ninja").write_text("\n".join([*lines, ""]))
        outputs = [f"parts/{module.kept.name}" for module in modules]
        argv = ["ninja", "-f", "modules.ninja", f"-j{context.queue_length}", *outputs]
        context.compile(sandbox, "compiling", *argv, costs=FILE_COSTS)


def _require_match(word: str, listing: ModuleListing, context: BuildContext) -> None:
    """Fail if a name or glob from the profile chooses nothing."""
    if reason := listing["refused"].get(word):
        raise BadInput(
            f"{context.profile_file}: FlashInfer cannot generate {word}: {reason}",
            "Correct the name, or take it out of `modules`.",
        )
    if not fnmatch.filter(listing["all"] + listing["lacking"], word):
        raise BadInput(
            f"{context.profile_file}: FlashInfer has no module like {word!r}",
            f"{suggest(word, listing['all']):.200} {context.log} lists what a glob can match.",
        )


def _members(context: BuildContext, libraries: Mapping[str, Path]) -> wheelfile.Members:
    """Lay out the wheel: each module's library, and the package that tells FlashInfer of them."""
    version, tag = context.locked.version, f"py3-none-linux_{context.cpu}"
    members = wheelfile.new_dist_info(
        NAME, version, tag, "FlashInfer's kernels", context.locked.requires
    )
    members |= {f"{PACKAGE}/jit_cache/{name}/{name}.so": path for name, path in libraries.items()}
    archs = [arch.sm.replace("_", "") for arch in context.archs]
    members[f"{PACKAGE}/__init__.py"] = Path(__file__).with_name("shim.py").read_bytes()
    members[f"{PACKAGE}/build.json"] = json.dumps([context.version, archs]).encode()
    return members


def _longest_first(module: JitModule) -> tuple[float, float, str]:
    times = [seconds for _, seconds in module.costs]
    return -max(times), -sum(times), module.names[0]


def _sandbox(context: BuildContext) -> Sandbox:
    env = {
        "FLASHINFER_CUDA_ARCH_LIST": " ".join(map(str, context.archs)),
        "FLASHINFER_CXX_LAUNCHER": context.launcher,
        "FLASHINFER_NO_DOWNLOAD": "1",
        "FLASHINFER_NVCC_LAUNCHER": context.launcher,
    }
    return context.sandbox.adding(env)


def _native_digest(context: BuildContext) -> str:
    """Hash the C++ and CUDA sources in FlashInfer's wheel."""
    rows = []
    for members in map(wheelfile.members, context.needed.values()):
        record = wheelfile.read_info(members, "RECORD")
        rows += [row for row in record.splitlines() if row.startswith(NATIVE)]
    return fingerprint(rows)
