"""The build of one wheel. Recipes see it as a `BuildContext`, which describes each member."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from sparkwheels.builder import compilers, file_pool, parts, usage
from sparkwheels.builder.budget import Budget
from sparkwheels.builder.plan import Target, content_of
from sparkwheels.core import wheelfile
from sparkwheels.core.pins import PackageFile, UrlPin
from sparkwheels.engines import Sandbox
from sparkwheels.lock import environments
from sparkwheels.lock.environments import BuildHost
from sparkwheels.patches import PatchStatus
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.recipes.context import BuildContext, Costs
from sparkwheels.scripts import SCRIPTS, compiler_launcher
from sparkwheels.util.frozen import fingerprint


class Job(BuildContext):
    def __init__(
        self,
        profile: LoadedProfile,
        host: BuildHost,
        target: Target,
        budget: Budget,
        root: Path | None = None,
    ) -> None:
        self.profile, self.host, self.target, self.budget = profile, host, target, budget
        self.component, self.locked = target.component, target.locked
        self.key, self.version = target.key, target.version
        self.cpu, self.archs = host.cpu, profile.settings.arch
        self.vault, self.source, self.inputs = host.vault, target.source, target.inputs
        self.input_hashes = {name: content_of(source) for name, source in target.inputs.items()}
        self.source_hash = target.identity.get("source", "")
        self.environment_hash = target.identity["build dependencies"]
        self.needed = {}  # Filled in once those wheels exist.
        self.profile_file = profile.file
        self.root = root or host.home.work / target.key
        self.tree = self.root / "src"
        self.patched_paths = {path for patch in target.patches for path in patch.paths}
        self.log = host.home.logs / f"{target.component}-{target.key}.log"
        self.parts_folder = host.home.parts
        self.used_parts: set[Path] = set()
        self.audit_cache = host.home.cache / "audit"
        self.launcher, self.queue_length = compilers.LAUNCHER, compilers.queue_length(budget)
        self.mounts: Mapping[str, Path] = {}  # Folders of another job that this one works in.

    @cached_property
    def twins(self) -> Mapping[PackageFile, PackageFile]:
        """The wheels whose programs run in place of emulated ones, by the wheels they replace."""
        return self.target.twins if self.target.twins and self.host.engine.has_native_tools else {}

    @cached_property
    def sandbox(self) -> Sandbox:
        host, wheels = self.host, self.target.environment
        native = [self.twins[wheel] for wheel in wheels if wheel in self.twins]
        environment = environments.obtain_for_build(host, wheels, self.log, native)
        bare = Sandbox(host.engine, self.root, self.log)
        sandbox = compilers.add_launcher(host.home, environments.activate(host, bare, environment))
        for wheel in self.needed.values():
            file_pool.unpack(wheel, self.root / "site")
        env = {
            "PYTHONPATH": sandbox.path("site"),
            "TORCH_CUDA_ARCH_LIST": ";".join(map(str, self.archs)),
            "SOURCE_DATE_EPOCH": "315532800",  # The earliest that a zip file can hold.
        }
        return sandbox.adding(env | self.target.recipe.env, writable=self.mounts)

    def needed_source(self, distribution: str) -> AbstractContextManager[Path]:
        need = next(need for need in self.target.needs.values() if need.locked.name == distribution)
        version = need.locked.version
        return self.profile.patched_source(self.vault, need.component, need.source, version)

    def lay_out_source(self) -> list[PatchStatus]:
        """Write the patched source as `tree`, if the component has a source."""
        if not self.source:
            return []
        version = self.locked.version
        return self.profile.lay_out(self.vault, self.component, self.source, version, self.tree)

    def compile(self, sandbox: Sandbox, doing: str, *argv: str, costs: Costs = ()) -> None:
        label = f"{self.component}: {doing}"
        compilers.run(self.host.home, sandbox, self.budget, costs, label, argv)

    def estimate(self, objects: Sequence[str], costs: Costs) -> list[tuple[int, float]]:
        known = usage.known_costs(self.host.home)
        return [compiler_launcher.estimate(path, known, list(costs)) for path in objects]

    def file(self, name: str) -> Path:
        source = self.inputs[name]
        assert isinstance(source, PackageFile | UrlPin)
        return self.vault.file(source)

    def tool(self, name: str) -> Path:
        source = self.inputs[name]
        assert isinstance(source, PackageFile)
        return self.vault.file(self.twins.get(source, source))

    def lay_out(self, name: str) -> str:
        self.vault.lay_out(self.inputs[name], self.root / "inputs" / name)
        return f"inputs/{name}"

    def part(self, kind: str, identity: object) -> Path:
        return self.portable_part(kind, [identity, self.target.platform, self.target.recipe.env])

    def portable_part(self, kind: str, identity: object) -> Path:
        path = self.parts_folder / f"{kind}-{fingerprint(identity)[:24]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if path not in self.used_parts:
            self.used_parts.add(path)
            parts.verify(path)
        return path

    def keep_command(self, result: str, part: str) -> list[str]:
        script = self.sandbox.script(SCRIPTS / "keep_part.py")
        return [self.host.engine.script_python, "-IS", script, result, f"parts/{part}"]

    def archive(
        self, kind: str, identity: object, make: Callable[[], wheelfile.Members]
    ) -> dict[str, wheelfile.Content]:
        path = self.part(kind, identity)
        with self.host.home.exclusive(path.name, f"building {self.component}"):
            if not path.exists():
                members = make()
                with parts.keeping(path) as partial:
                    wheelfile.write(partial, members)
        return wheelfile.members(path)
