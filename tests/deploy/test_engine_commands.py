"""What a container gets from its spec, on the real engines; and scripts and daemons."""

import json
import os
import sys

import pytest

from sparkwheels.engines import Sandbox, container
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.util import process, script_call
from sparkwheels.util.daemon import AlreadyRunning, Daemon
from sparkwheels.util.script_call import ScriptCall, loader

PROXY = "http://ada:s3cret@127.0.0.1:9"
in_containers = pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)


@in_containers
def test_a_builder_has_its_own_file_limit_and_a_password_is_on_no_command_line(
    engine, tmp_path, monkeypatch
):
    monkeypatch.setattr(container, "OPEN_FILES", 4321)
    sandbox = Sandbox(engine, tmp_path / "root", tmp_path / "log", {"MIRROR_URL": PROXY})
    argv = ["sh", "-c", 'echo "$(ulimit -n) $MIRROR_URL"']
    assert sandbox.run("", *argv) == f"4321 {PROXY}"
    assert "s3cret" not in " ".join(engine.command(sandbox.step(argv)))


@in_containers
def test_a_log_is_capped(engine):
    name, client = f"sparkwheels-test-{os.urandom(4).hex()}", engine.client
    argv = ["sh", "-c", "for _ in $(seq 400); do printf '%01000d\\n' 0; done"]
    try:
        client.run(ContainerSpec(engine.image, argv, name=name, keep=True, log_bytes=100_000))
        assert len(process.run(client.logs_command(name, None))) <= 100_000
    finally:
        client.remove(name)


def test_a_script_comes_by_stdin_or_a_variable_and_imports_nothing_from_the_folder(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('imported from the folder')")
    (script := tmp_path / "script.py").write_text("def twice(word): return [word, word]")
    call = ScriptCall(script, "twice", {"word": "it's\n"})
    command = ["env", f"--chdir={tmp_path}", *loader(sys.executable)]
    assert call.run(command) == ["it's\n"] * 2
    assert json.loads(process.run(command, env={script_call.VARIABLE: call.line})) == ["it's\n"] * 2


def test_a_daemon_runs_once_and_is_killed_if_it_will_not_stop(tmp_path):
    daemon = Daemon(tmp_path / "pid")
    daemon.pid_file.write_text(f"{os.getpid()}\n")  # Stale, and taken by another process.
    assert not daemon.stop(1)
    reading, writing = os.pipe()
    with daemon.claim() as lock, open(writing, "wb") as log:
        child = daemon.start(lock, ["sh", "-c", "trap '' TERM; echo; sleep 60"], log)
    os.read(reading, 1)
    os.close(reading)
    with pytest.raises(AlreadyRunning):
        daemon.claim()
    assert daemon.stop(1)
    assert child.wait() == -9
    assert not daemon.is_running()
