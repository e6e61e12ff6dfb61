"""Run build steps whose compilers start through our launcher and ccache, within the budget."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace

from sparkwheels.builder import usage
from sparkwheels.builder.budget import Budget
from sparkwheels.core.home import Home
from sparkwheels.engines import Sandbox, StepFailed
from sparkwheels.recipes.context import Costs
from sparkwheels.scripts import SCRIPTS, compiler_launcher
from sparkwheels.util import console, process

LAUNCHER = "sparkwheels-gate"  # Part of stored keys, because FlashInfer's build files name it.
COMPILER_MEMORY_SHARE = 0.9  # The rest is for ninja, linkers and Python.
KILLED = (137, -9)

CCACHE = {
    "CCACHE_COMPILERCHECK": "content",
    "CCACHE_DEPEND": "1",  # A miss costs no extra run of the preprocessor.
    "CCACHE_MAXSIZE": "20G",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,locale",  # Each build unpacks anew.
}


def add_launcher(home: Home, sandbox: Sandbox) -> Sandbox:
    """Add the compiler launcher and ccache to a sandbox.

    Launchers record their memory use in a ledger that all builds on this host share.
    """
    shared = {"ledger": home.root / "run/ledger", "ccache": home.cache / "ccache"}
    for folder in (*shared.values(), sandbox.root / "bin"):
        folder.mkdir(parents=True, exist_ok=True)
    argv = [
        sandbox.engine.script_python,
        "-IS",
        sandbox.script(SCRIPTS / "compiler_launcher.py"),
    ]
    launcher = sandbox.root / "bin" / LAUNCHER
    launcher.write_text(f'#!/bin/sh\nexec {process.quote(argv)} "$@"\n')
    launcher.chmod(0o755)
    env = {
        **CCACHE,
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": LAUNCHER for language in ("C", "CXX", "CUDA")},
        "CCACHE_BASEDIR": sandbox.path(),
        "CCACHE_DIR": sandbox.path("ccache"),
        "CCACHE_STATSLOG": sandbox.path(usage.CCACHE_LOG),
        "PATH": f"{sandbox.path('bin')}:{sandbox.env['PATH']}",
        "SPARKWHEELS_GATE": sandbox.path("gate.json"),
    }
    return sandbox.adding(env, writable=shared)


def queue_length(budget: Budget) -> int:
    """Return ninja's job count. It exceeds the budget, so small compiles can pass large ones."""
    return 3 * budget.jobs + 4


def run(
    home: Home, sandbox: Sandbox, budget: Budget, costs: Costs, label: str, argv: Sequence[str]
) -> None:
    """Run a compile step. If the whole step is killed, run it again with half as many jobs.

    The launcher itself retries a single compiler that is killed.
    """
    jobs = budget.jobs
    while True:
        settings = {
            "ledger": sandbox.path("ledger"),
            # The launcher gives each build a turn, so every wheel counts as one. Otherwise a wheel
            # whose queue holds only short files would wait until the others had finished.
            "build": f"{os.getpid()}.{sandbox.root.name}",
            "report": sandbox.path(usage.REPORT),
            "prefix": ["ccache"] if sandbox.engine.toolchain.ccache else [],
            "jobs": jobs,
            "memory": int(budget.memory * COMPILER_MEMORY_SHARE),
            "known": usage.known_costs(home),
            "costs": costs,
        }
        (sandbox.root / "gate.json").write_text(json.dumps(settings))
        # For builds that call their compiler directly, and so bypass the launcher.
        direct_jobs = str(max(1, min(jobs, budget.memory // compiler_launcher.DEFAULT_MEMORY)))
        env = {"MAX_JOBS": direct_jobs, "CMAKE_BUILD_PARALLEL_LEVEL": direct_jobs, **sandbox.env}
        try:
            replace(sandbox, env=env, memory=budget.memory).run(label, *argv)
            return
        except StepFailed as failure:
            if failure.status not in KILLED or jobs == 1 or sandbox.engine.stopped:
                raise
            jobs //= 2
            console.warn(f"{label}: killed for lack of memory; going on with {jobs} at a time")
