"""Code shared by vLLM's recipes."""

import re
from pathlib import Path

from sparkwheels.audit import unloadable_libraries
from sparkwheels.recipes.base import Check
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.upstreams import AUDITED
from sparkwheels.recipes.vllm.serve_check.cases import CASES

REPOSITORY = "https://github.com/vllm-project/vllm.git"
NATIVE_SOURCES = ("CMakeLists.txt", "cmake/", "csrc/", "setup.py", "tools/build_")
RUST_SOURCES = ("rust/", "rust-toolchain.toml")
# The files of upstream's wheel that its build made or fetched, besides the Rust front end's.
BUILT_FILE = re.compile(r"vllm/(third_party/|vllm_flash_attn/|(?!_rust_)[^/]+\.so$)")
PTX_FATBINS = 102  # In vLLM 0.35.0 and 0.36.0, those that reach a GB10 only as PTX.

_SCRIPT = Path(__file__).with_name("check.py")
_SERVE_SCRIPT = Path(__file__).with_name("serve_check") / "answers.py"
CHECKS = (
    Check("load", _SCRIPT, "load_extensions", "loads its extensions"),
    Check("load", _SCRIPT, "import_server", "imports its server", slow=True),
    Check("kernels", _SCRIPT, "run_kernels", "kernels match torch"),
    # The driver may first have to compile these two from PTX.
    Check(
        "kernels",
        _SCRIPT,
        "run_flash_attention",
        "FlashAttention 2 matches torch",
        seconds=900,
        excused_by="ptx-too-new:*/_vllm_fa2_C.*",
    ),
    Check(
        "kernels",
        _SCRIPT,
        "run_marlin",
        "Marlin matches torch",
        seconds=900,
        excused_by="ptx-too-new:vllm/_C[._]*",
    ),
    *(
        Check(
            "serve",
            _SERVE_SCRIPT,
            "judge_answers",
            f"answers {case.title}",
            seconds=900,
            excused_by="ptx-too-new:*",
            argument=name,
        )
        for name, case in CASES.items()
    ),
    Check(
        "serve", _SERVE_SCRIPT, "serve_model", "serves the model", seconds=1800, needs_model=True
    ),
)


def version_module(version: str) -> dict[str, bytes]:
    """Return vllm/_version.py, by which `vllm --version` and its caches tell builds apart."""
    public, _, local = version.partition("+")
    parts = (*(int(part) if part.isdecimal() else part for part in public.split(".")), local)
    lines = [
        f"__version__ = version = {version!r}",
        f"__version_tuple__ = version_tuple = {parts!r}",
        "__commit_id__ = commit_id = None",
    ]
    return {"vllm/_version.py": "\n".join([*lines, ""]).encode()}


def unloadable(context: BuildContext, wheel: Path) -> tuple[list[str], list[str]]:
    """Return upstream's libraries that no target GPU can load, and a note that names them."""
    libraries = unloadable_libraries(wheel, context.archs, context.audit_cache, AUDITED)
    names = ", ".join(Path(library).name.partition(".")[0] for library in sorted(libraries))
    archs = " or ".join(arch.sm for arch in context.archs)
    return libraries, [f"left out {names}, which {archs} cannot load"] if libraries else []
