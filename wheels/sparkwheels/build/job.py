"""All that a recipe has to hand while it builds one wheel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sparkwheels import environments, files, wheelfile
from sparkwheels.build import compilers
from sparkwheels.build.budget import Budget
from sparkwheels.engines import Sandbox
from sparkwheels.frozen import fingerprint
from sparkwheels.pins import PackageFile, UrlPin
from sparkwheels.plan import Target
from sparkwheels.project import Project
from sparkwheels.target import Arch


@dataclass(frozen=True)
class Job:
    project: Project
    target: Target
    budget: Budget
    needed: Mapping[str, Path]  # The wheel of each component that this one needs.

    @property
    def root(self) -> Path:
        return self.project.home.work / self.target.key

    @property
    def tree(self) -> Path:
        """The patched source."""
        return self.root / "src"

    @property
    def log(self) -> Path:
        return self.project.home.logs / f"{self.target.component}-{self.target.key}.log"

    @property
    def archs(self) -> tuple[Arch, ...]:
        return self.project.profile.arch

    @property
    def patched_paths(self) -> set[str]:
        return {path for patch in self.target.patches for path in patch.paths}

    @cached_property
    def sandbox(self) -> Sandbox:
        """No network; the locked build environment; the needed wheels importable from `site`."""
        project = self.project
        environment = environments.obtain(project, self.target.environment, self.log)
        bare = Sandbox(project.engine, self.root, self.log)
        sandbox = compilers.equip(project.home, environments.activate(project, bare, environment))
        for wheel in self.needed.values():
            wheelfile.extract(wheelfile.members(wheel), self.root / "site")
        env = {
            "PYTHONPATH": sandbox.path("site"),
            "TORCH_CUDA_ARCH_LIST": ";".join(map(str, self.archs)),
            "SOURCE_DATE_EPOCH": "315532800",  # The earliest that a zip file can hold.
        }
        return sandbox.adding(env | self.target.recipe.env)

    def compile(
        self, sandbox: Sandbox, doing: str, *argv: str, costs: compilers.Costs = ()
    ) -> None:
        label = f"{self.target.component}: {doing}"
        compilers.run(self.project.home, sandbox, self.budget, costs, label, argv)

    def file(self, name: str) -> Path:
        """One of the inputs that the recipe's survey asked for, as it was downloaded."""
        source = self.target.inputs[name]
        assert isinstance(source, PackageFile | UrlPin)
        return self.project.vault.file(source)

    def lay_out(self, name: str) -> str:
        """Unpack one of those inputs. Returns its place under the root."""
        self.project.vault.lay_out(self.target.inputs[name], self.root / "inputs" / name)
        return f"inputs/{name}"

    def part(self, kind: str, identity: object) -> Path:
        """Where a compiled part of this wheel is kept, for any later wheel that can use it."""
        key = fingerprint([identity, self.target.platform, self.target.recipe.env])
        path = self.project.home.parts / f"{kind}-{key[:24]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.touch()  # Pruning goes by the time of last use.
        return path

    def archive(
        self, kind: str, identity: object, make: Callable[[], wheelfile.Members]
    ) -> dict[str, wheelfile.Content]:
        """The members of a part, made and compressed only if no earlier build has kept them."""
        path = self.part(kind, identity)
        with self.project.home.exclusive(path.name, f"building {self.target.component}"):
            if not path.exists():
                members = make()
                with files.atomic(path) as partial:
                    wheelfile.write(partial, members)
        return wheelfile.members(path)
