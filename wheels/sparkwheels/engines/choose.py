"""Choose an engine, and give it a builder image."""

import shutil
from collections.abc import Sequence

from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Cpu, parse_cpu
from sparkwheels.engines import base_image, emulation, layers, native_tools
from sparkwheels.engines.base import Engine, Toolchain
from sparkwheels.engines.commands import ENGINES, EngineClient
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.engines.host import HostEngine
from sparkwheels.engines.sandbox import Sandbox
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure, Unreachable, suggest
from sparkwheels.util.frozen import fingerprint

CHOICES = ("auto", *ENGINES, "host")
BUILDER_PACKAGES = ("ca-certificates", "ccache", "g++", "git", "make", "patch", "python3-dev")


def check_choice(choice: str) -> Sequence[str]:
    """Return the engines that an --engine value allows, best first."""
    choice = choice.strip().lower()
    if choice not in CHOICES:
        raise BadInput(f"there is no engine {choice!r}", suggest(choice, CHOICES))
    return CHOICES[1:] if choice == "auto" else (choice,)


def _require_answer(program: str) -> None:
    if problem := EngineClient(program).problem():
        hint = f"Make `{program} info` work for this user, or choose another --engine."
        raise Failure(problem, hint)


def container_program(choice: str = "auto") -> str:
    """Return Docker, else Podman, for work that only a container can do."""
    reasons = []
    for program in check_choice(choice):
        try:
            if program != "host":
                _require_answer(program)
                return program
        except Failure as failure:
            reasons.append(failure.message)
    message = "; ".join(reasons) or "--engine host has no images"
    raise Failure(message, "This task needs Docker or Podman.")


def builder(
    home: Home, choice: str, cpu: Cpu, base: str, apt: Sequence[str] = (), *, offline: bool = False
) -> Engine:
    """Return the first engine that works, of those that `choice` allows."""
    *fallible, last = check_choice(choice)
    own_base = not base_image.is_plain(base)
    is_emulated = cpu != parse_cpu()
    if is_emulated and (fallible or last != "host"):
        emulation.require_emulator(cpu)

    def start(name: str) -> Engine:
        if name != "host":
            return _container(home, name, cpu, base, apt, offline=offline)
        if is_emulated:
            raise Failure(f"only a container can build for {cpu} here", "Use Docker or Podman.")
        if own_base:
            raise Failure(f"only a container can build on {base}", "Use Docker or Podman.")
        return HostEngine()

    for name in filter(shutil.which, fallible):
        try:
            return start(name)
        except Failure as failure:
            # Another engine would build on another system, and so share no key with this one.
            if isinstance(failure, base_image.PullFailed) or (
                own_base and isinstance(failure, Unreachable)
            ):
                raise
            console.warn(f"not using {name}: {failure.message}")
    return start(last)


def _container(
    home: Home, program: str, cpu: Cpu, base: str, apt: Sequence[str], *, offline: bool
) -> Engine:
    """Return an engine whose toolchain is remembered, so that planning starts no container."""
    if not (found_base := base_image.find(program, cpu, base)):
        _require_answer(program)
    parent = found_base or base_image.obtain(home, program, cpu, base, offline=offline)
    layer = layers.apt_layer([*BUILDER_PACKAGES, *apt])
    probe = SCRIPTS / "probe.py"
    identity = fingerprint([program, parent, layer.argv, probe.read_text()])
    remembered = home.cache / "toolchains" / f"{identity[:16]}.json"

    def recall() -> Toolchain:
        return Toolchain.model_validate_json(remembered.read_text())

    def make_image() -> str:
        image = layers.add_layer(home, program, cpu, parent, layer)
        with home.scratch("probe") as root:
            box = Sandbox(ContainerEngine(program, cpu, lambda: image), root, root / "log")
            found = Toolchain.model_validate_json(box.run("", "python3", "-B", box.script(probe)))
        changed = remembered.exists() and recall() != found
        files.write_text(remembered, found.model_dump_json())
        if changed:
            raise Failure("the builder image has changed since the last run", "Run this again.")
        return image

    engine = ContainerEngine(program, cpu, make_image)
    engine.base = base_image.BOOTSTRAP if parent == base_image.bootstrapped_tag(cpu) else base
    if engine.emulates_arm:
        engine.get_native_tools = lambda: native_tools.obtain(home, engine, base, offline=offline)
    if not remembered.exists():
        engine.search_path()  # This makes the image, which records its toolchain.
    engine.toolchain = recall()
    return engine
