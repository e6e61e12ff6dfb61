"""A detached build outlives its terminal, and can be followed and stopped."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from support import sparkwheels

pytestmark = [pytest.mark.network, pytest.mark.slow]


def test_it_survives_a_hangup_and_can_be_stopped_and_followed(workspace, home):
    def ask(task):
        done = sparkwheels(task, "--profile", "demo", "--json", cwd=workspace.root)
        return json.loads(done.stdout), done.stderr

    assert "no detached build" in ask("wheels.attach")[0]["error"]
    with FileLock(home.root / "run/lock-demo.lock"):  # Keeps the build waiting.
        assert workspace.run("wheels.all", "--detach")["profile"] == "demo"
        assert "is running" in workspace.attempt("wheels.all", "--detach").stderr
        assert ask("wheels.stop")[0] == {"stopped": True}
        assert ask("wheels.attach")[0]["exit_status"] != 0

        build = [sys.executable, "-m", "sparkwheels", *workspace.words("wheels.all", "--detach")]
        terminal = ["sh", "-c", '"$@" && echo started && sleep 600', "sh", *build]
        options = {"cwd": workspace.root, "stdout": subprocess.PIPE, "start_new_session": True}
        with subprocess.Popen(terminal, **options) as shell:
            assert b"started\n" in iter(shell.stdout.readline, b"")
            os.killpg(shell.pid, signal.SIGHUP)
    answer, output = ask("wheels.attach")
    assert answer["exit_status"] == 0
    assert "is live" in output

    (workspace.root / "random.py").write_text("raise SystemExit('imported from the workspace')")
    program = Path(sys.executable).with_name("sparkwheels")
    argv = [program, *workspace.words("wheels.all", "--detach"), "wheels.attach"]
    done = subprocess.run(argv, cwd=workspace.root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "is live" in done.stderr
