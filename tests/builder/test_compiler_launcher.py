import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.builder.usage import REPORT, Usage
from sparkwheels.scripts import compiler_launcher
from sparkwheels.scripts.compiler_launcher import Ticket, admitted
from sparkwheels.util.errors import BadInput
from support import need


def waiting(name, memory, seconds=1.0):
    return Ticket(name, memory, seconds, running=False)


@given(st.lists(st.tuples(st.integers(1, 12), st.floats(1, 99)), min_size=1), st.integers(1, 8))
def test_something_starts_and_no_more_than_fits(costs, jobs):
    started = admitted([waiting(str(n), *cost) for n, cost in enumerate(costs)], jobs, 10)
    assert 1 <= len(started) <= jobs
    assert len(started) == 1 or sum(ticket.memory for ticket in started) <= 10


def test_light_files_pass_a_heavy_one_that_must_wait():
    tickets = [Ticket("busy", 9, 1, running=True), waiting("heavy", 9, 99), waiting("light", 1)]
    assert [ticket.name for ticket in admitted(tickets, 4, 12)] == ["light"]


def test_a_long_build_does_not_starve_a_short_one():
    tickets = [Ticket("1-a", 1, 99, running=True), waiting("1-b", 1, 99), waiting("2-a", 1, 1)]
    assert [ticket.name for ticket in admitted(tickets, 2, 10)] == ["2-a"]


def test_the_longest_goes_first():
    assert admitted([waiting("a", 1, 5), waiting("b", 1, 50)], 1, 10)[0].name == "b"


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "ledger").mkdir()
    settings = {
        "ledger": str(tmp_path / "ledger"),
        "build": 1,
        "report": str(tmp_path / REPORT),
        "prefix": [],
        "jobs": 4,
        "memory": 8 * GIB,
        "known": {},
        "costs": [["heavy*", 5 * GIB, 9]],
    }
    (tmp_path / "gate.json").write_text(json.dumps(settings))

    def launch(script, output, command=None):
        command = command or ["sh", "-c", script, "sh"]
        argv = [sys.executable, "-IS", compiler_launcher.__file__, *command, "-o", output]
        env = os.environ | {"SPARKWHEELS_GATE": str(tmp_path / "gate.json")}
        return subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)

    return launch


def test_two_heavy_compilers_never_overlap(launch):
    script = "mkdir alone && sleep 0.3 && rmdir alone"
    with ThreadPoolExecutor(3) as pool:
        done = pool.map(launch, [script] * 3, ["heavy1.o", "heavy2.o", "heavy3.o"])
    assert [each.returncode for each in done] == [0, 0, 0]


def test_a_killed_compiler_is_named_and_tried_again(launch, tmp_path):
    done = launch("test -e tried || { touch tried; kill -9 $$; }", "big.o")
    assert done.returncode == 0
    assert "big.o ran out of memory" in done.stdout
    assert [compile.killed for compile in Usage.read(tmp_path).compiles] == [True, False]


def test_one_that_dies_even_alone_fails(launch):
    assert launch("kill -9 $$", "big.o").returncode == 137


def test_an_ordinary_error_passes_through_once(launch, tmp_path):
    done = launch("echo oops >&2; exit 2", "x.o")
    assert (done.returncode, done.stderr) == (2, "oops\n")
    assert len(Usage.read(tmp_path).compiles) == 1


def test_a_file_of_templates_compiles_to_the_same_bytes_each_time(launch, tmp_path):
    need(shutil.which("nvcc"), "nvcc")
    (tmp_path / "k.cu").write_text(
        "namespace { __device__ int table[4]; }\n"
        "template <class T> __global__ void k(T* x) { *x = table[*x]; }\n"
        "template __global__ void k(int*);\n"
    )

    def compiled():
        done = launch("", "k.o", ["nvcc", "-arch=sm_121a", "-c", "k.cu"])
        assert done.returncode == 0, done.stderr
        return (tmp_path / "k.o").read_bytes()

    assert compiled() == compiled()


@pytest.mark.parametrize("text", ["64", "64G", "64 GiB", "64gb", "65536m"])
def test_memory_as_people_write_it(text):
    assert Budget.choose("3", text) == Budget(3, 64 * GIB)


@pytest.mark.parametrize("flags", [("0", ""), ("many", ""), ("", "lots"), ("", "5m")])
def test_a_senseless_budget_is_refused(flags):
    with pytest.raises(BadInput):
        Budget.choose(*flags)
