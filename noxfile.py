"""`nox` runs lint, types and tests. The sessions smoke, upstream and bench use real sources."""

import argparse
import json
import os
import shutil
from pathlib import Path

import nox

ROOT = Path(__file__).parent.absolute()

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests"]
# `quick`, less the two modules that take most of its time. The tests need only one cached module.
UPSTREAM_PROFILE = """\
extends = "quick"
drop = ["flashinfer-sampling"]

[components.flashinfer-jit-cache]
without = ["sampling", "batch_prefill_*"]
"""


def run(session: nox.Session, *argv: str, capture: bool = False) -> str:
    """Run a command through ./run, which installs the test tools when they are first needed."""
    return str(session.run(ROOT / "run", *argv, external=True, silent=capture, stderr=None))


@nox.session
def lint(session: nox.Session) -> None:
    """Ruff, on all code, and the check of the package's layers."""
    run(session, "ruff", "check")
    run(session, "ruff", "format", "--check")
    run(session, "lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Mypy, strict, on the source."""
    run(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Pytest. Words after `--` go to it."""
    run(session, "pytest", *(session.posargs or ["--numprocesses=auto", "--dist=worksteal"]))


@nox.session
def smoke(session: nox.Session) -> None:
    """Build a profile and its image, and promote the release once it has passed every check."""
    stored = "" if Path("sparkwheels.toml").exists() else "quick"  # Empty for the stored profile.
    parser = argparse.ArgumentParser("nox -s smoke --", epilog="Other words go to `vllm serve`.")
    parser.add_argument("--profile", default=os.environ.get("SPARKWHEELS_PROFILE") or stored)
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--platform", default="")
    parser.add_argument("--model", default="")
    given, serve_flags = parser.parse_known_args(session.posargs)
    common = ["--profile", given.profile, "--engine", given.engine, "--platform", given.platform]

    def task(*words: str, capture: bool = False) -> str:
        return run(session, "sparkwheels", words[0], *common, *words[1:], capture=capture)

    built = json.loads(task("wheels.all", "--no-promote", "--json", capture=True))
    image = ["--image"] if built["engine"] != "host" else []
    release = ["--release", built["release"], "--model", given.model]
    report = ["--report", "smoke-report.txt"]
    task("wheels.smoke", *release, *image, *report, "--promote", "--", *serve_flags)
    task("wheels.all")
    if image:
        task("image.build")
    else:
        session.warn("Skipped the image: it needs Docker or Podman.")


@nox.session
def upstream(session: nox.Session) -> None:
    """Build `quick`, and hold its vLLM and FlashInfer to tests/upstream.

    After `--` may come a version of vLLM, or `latest`, and then options for pytest.
    """
    options = list(session.posargs)
    version = options.pop(0) if options and not options[0].startswith("-") else ""
    # A workspace and a profile of its own leave pins/ and the promoted `quick` as they are.
    workspace = ROOT / ".nox/upstream"
    shutil.rmtree(workspace, ignore_errors=True)
    (workspace / "pins").mkdir(parents=True)
    (workspace / "pins/upstream.toml").write_text(UPSTREAM_PROFILE)
    with session.chdir(workspace):
        if version:
            move = ["--component", "vllm", "--to", version]
            run(session, "sparkwheels", "pins.update", "--profile", "upstream", *move)
        run(session, "sparkwheels", "wheels.all", "--profile", "upstream")
    session.env["SPARKWHEELS_UPSTREAM_WORKSPACE"] = str(workspace)
    run(session, "pytest", "tests/upstream", *options)


@nox.session
def bench(session: nox.Session) -> None:
    """Time the real builds beside upstream's way. Words after `--` choose the cases."""
    run(session, "python", "benchmarks/builds.py", *session.posargs)
