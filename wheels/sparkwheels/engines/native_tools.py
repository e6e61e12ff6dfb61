"""Native compilers for an emulated arm64 builder, so that it compiles at nearly full speed.

The container, its headers and libraries, and the steps stay as on a Spark. Only the programs that
take the time are replaced, by mounting their x86_64 builds over them. `lock.native_packages` does
the same for the programs that come from wheels, such as nvcc.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sparkwheels.core.home import Home
from sparkwheels.engines import base_image, emulation, layers
from sparkwheels.engines.commands import EngineClient, Mount
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.engines.sandbox import Sandbox
from sparkwheels.scripts import SCRIPTS, copy_native_tools
from sparkwheels.util import console, files, process
from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import fingerprint

PACKAGES = ("ccache", "g++-aarch64-linux-gnu", "python3")
COPY_SCRIPT = SCRIPTS / "copy_native_tools.py"
# Writes each tool's version to the file $2, and the hash of a library that they build.
# $1 is Python.
DESCRIBE = r"""
exec >"$2"
for tool in g++ as ld ccache "$1"; do "$tool" --version | head -n 1; done
printf '#include <map>\nint f(int x) { return std::map<int, int>{{x, 1}}.at(2); }\n' >twin.cc
g++ -O2 -fPIC -shared twin.cc -o twin.so && sha256sum twin.so
"""


def obtain(home: Home, builder: ContainerEngine, base: str, *, offline: bool) -> Sequence[Mount]:
    """Return the mounts that give `builder` native tools. If it can have none, say why."""
    try:
        if not base_image.is_debian(base):
            raise Failure(f"there are none for {base}", "Use the default base to have them.")
        image = (builder.client.inspect_image(builder.image) or {})["Id"]
        name = fingerprint([image, COPY_SCRIPT.read_text(), DESCRIBE])[:16]
        folder = home.cache / "native-tools" / name
        with home.exclusive(f"native-tools-{name}", "getting native compilers"):
            if not folder.exists():
                with files.atomic(folder) as partial:
                    _copy_tools(home, builder.name, base, partial, offline=offline)
                    _describe_both(builder, partial)
        folder.touch()  # Pruning goes by the time of last use.
        _require_same_tools(builder, folder)
    except Failure as failure:
        if builder.stopped:
            raise
        console.warn(
            f"compiling about {emulation.SLOWDOWN} times slower, without native compilers: "
            f"{failure.message}. {failure.hint}"
        )
        return ()
    return _mounts(folder)


def _copy_tools(home: Home, program: str, base: str, folder: Path, *, offline: bool) -> None:
    if offline:
        raise Failure("they are not here yet", "Run this once without --offline.")
    parent = base_image.obtain(home, program, "x86_64", base, offline=False)
    # A unique `content` makes a new layer: it has today's versions, and is safe to delete.
    apt = layers.apt_layer(PACKAGES)
    layer = layers.Layer("Installing native compilers", apt.argv, content=str(folder))
    image = layers.add_layer(home, program, "x86_64", parent, layer)
    try:
        box = Sandbox(ContainerEngine(program, "x86_64", lambda: image), folder, folder / "log")
        box.run("", "python3", "-B", box.script(COPY_SCRIPT), box.path("root"))
    finally:
        with suppress(process.CommandFailed):
            EngineClient(program).remove_image(image, keep_parents=True)


def _describe_both(builder: ContainerEngine, folder: Path) -> None:
    """Run DESCRIBE with the emulated tools and with the native ones, to compare them later."""
    for name, mounts in (("emulated", ()), ("native", _mounts(folder))):
        engine = ContainerEngine(builder.name, "aarch64", lambda: builder.image)
        engine.native_tools = mounts
        engine.toolchain = builder.toolchain
        box = Sandbox(engine, folder, folder / "log")
        box.run("", "sh", "-ec", DESCRIBE, "sh", engine.script_python, f"{name}.txt")


def _require_same_tools(builder: ContainerEngine, folder: Path) -> None:
    """Fail unless both sets of tools match, since their wheels get the same keys."""
    emulated, native = (
        (folder / name).read_text().splitlines() for name in ("emulated.txt", "native.txt")
    )
    for own, other in zip(emulated, native, strict=True):
        if own != other:
            raise Failure(
                f"the builder has {own!r}, and they have {other!r}",
                f"Delete the image {builder.image}, so that both are installed anew.",
            )


def _mounts(folder: Path) -> list[Mount]:
    root = folder / "root"
    paths = [*(root / name for name in copy_native_tools.FOLDERS), *(root / "usr/bin").iterdir()]
    return [Mount(path, Path("/", path.relative_to(root))) for path in sorted(paths)]
