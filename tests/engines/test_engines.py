import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from filelock import FileLock, Timeout

from sparkwheels import engines
from sparkwheels.builder import compilers
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.engines import Sandbox, StepFailed, base_image, emulation
from sparkwheels.scripts.compiler_launcher import Ticket, admitted
from sparkwheels.util.errors import BadInput, Failure
from support import need


@pytest.fixture
def sandbox(engine, tmp_path):
    (tmp_path / "root").mkdir()
    return Sandbox(engine, tmp_path / "root", tmp_path / "step.log", {"PATH": engine.search_path()})


def test_words_stay_words_and_the_users_variables_stay_out(sandbox, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    text = "a b; $(touch x) 'c\""
    assert sandbox.run("", "sh", "-c", 'echo "$1|$CFLAGS"', "sh", text) == f"{text}|"


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_a_container_has_no_network_and_cannot_write_to_its_inputs(sandbox, tmp_path):
    (tmp_path / "input").mkdir()
    assert sandbox.run("", "grep", "-c", "", "/proc/net/route") == "1"  # Its heading alone.
    with pytest.raises(StepFailed):
        sandbox.adding(readable={"input": tmp_path / "input"}).run("", "touch", "input/x")


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_docker_leaves_a_plain_user_no_files_of_roots(sandbox, monkeypatch):
    need(os.getuid() == 0, "root, to stand in for a member of the docker group")
    for name in ("", "home", "tmp"):
        (sandbox.root / name).mkdir(exist_ok=True)
        os.chown(sandbox.root / name, 1234, 1234)
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    monkeypatch.setattr(os, "getgid", lambda: 1234)
    sandbox.run("", "touch", "made")
    assert (sandbox.root / "made").stat().st_uid == 1234


def test_a_failure_gives_the_first_error_the_log_and_a_shell(sandbox):
    (sandbox.root / "bad.cpp").write_text("\nint x = nothing;\n")
    with pytest.raises(StepFailed, match=r"bad\.cpp:2:9: error") as caught:
        sandbox.run("Compiling", "sh", "-c", "g++ -c bad.cpp; seq 5000; exit 1")
    assert str(sandbox.log) in caught.value.hint
    shell = sandbox.log.with_suffix(".sh").read_text().replace(" --tty", "")
    assert (
        "bad.cpp"
        in subprocess.run(["sh", "-c", shell], input="ls", text=True, capture_output=True).stdout
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_step_does_not_outlive_us(sandbox, number):
    code = f"""
from pathlib import Path
from sparkwheels import engines
from sparkwheels.core import home
engine = engines.builder(home.Home.find(), *{sandbox.engine.name, parse_cpu(), base_image.DEFAULT})
engines.Sandbox(engine, Path({str(sandbox.root)!r}), Path({str(sandbox.log)!r})).run(
    "", "flock", "held", "sh", "-c", "touch started; sleep 300")
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as parent:
        while not (sandbox.root / "started").exists():
            assert parent.poll() is None
            time.sleep(0.1)
        with pytest.raises(Timeout):
            FileLock(sandbox.root / "held").acquire(timeout=0)
        parent.send_signal(number)
        parent.wait(timeout=60)
    FileLock(sandbox.root / "held").acquire(timeout=60)


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_the_memory_limit_is_hard_and_a_killed_step_goes_on_with_fewer_jobs(sandbox, home, capfd):
    hungry = "import json; b'x' * ((json.load(open('gate.json'))['jobs'] - 1) << 31)"
    sandbox = compilers.add_launcher(home, sandbox)
    compilers.run(home, sandbox, Budget(2, GIB), (), "Compiling", ["python3", "-c", hungry])
    assert "killed for lack of memory; going on with 1" in capfd.readouterr().err


@pytest.mark.parametrize("engine", ["host"], indirect=True)
def test_a_wheel_with_long_files_does_not_stop_another_of_the_same_command(sandbox, home):
    def ticket(wheel, seconds, running=False):
        own = compilers.add_launcher(home, replace(sandbox, root=sandbox.root / wheel))
        compilers.run(home, own, Budget(2, GIB), (), "Compiling", ["true"])
        build = json.loads((own.root / "gate.json").read_text())["build"]
        return Ticket(f"{build}-{seconds}", 1, seconds, running)

    short = ticket("vllm", 1)
    tickets = [ticket("jit-cache", 98, running=True), ticket("jit-cache", 99), short]
    assert admitted(tickets, 2, GIB) == [short]


def test_auto_falls_back_to_the_host(home, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert engines.builder(home, "auto", parse_cpu(), base_image.DEFAULT).name == "host"


def test_a_machine_without_qemu_is_told_at_once_what_to_install(home, monkeypatch):
    other = "x86_64" if parse_cpu() == "aarch64" else "aarch64"
    no_such_cpu = (0xFFF0, "00")
    monkeypatch.setitem(emulation._EXIT_PROGRAMS, other, no_such_cpu)
    with pytest.raises(Failure, match=f"cannot run programs for {other}") as caught:
        engines.builder(home, "auto", other, base_image.DEFAULT)
    assert "qemu-user-static" in caught.value.hint
    emulation.require_emulator(parse_cpu())


def test_an_unknown_engine_gets_a_suggestion():
    with pytest.raises(BadInput) as caught:
        engines.check_choice("dokcer")
    assert "docker" in caught.value.hint
