"""Helpers that tests of several stages share."""

import os
import shutil
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"
CHECKOUT = Path(__file__).parents[1]


def need(available, what):
    """Skip for lack of `what` on a user's machine. In CI, its lack is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@cache
def engine_answers(program):
    found = shutil.which(program)
    return bool(found) and subprocess.run([found, "info"], capture_output=True).returncode == 0


def free_port():
    """Return a port for one test. A fixed one would clash with a test that runs beside it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def sparkwheels(*words, cwd=None, env=None, stdin=""):
    """Run the real command, as a user would."""
    return subprocess.run(
        [sys.executable, "-m", "sparkwheels", *map(str, words)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=stdin,
        capture_output=True,
        text=True,
    )


def git(directory, *words):
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    argv = ["git", *identity, "-C", str(directory), *map(str, words)]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()
