import os
import socket
import subprocess
import sys
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare import differences
from projection import simulate
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows import ray as spread
from sparkwheels.workflows.ray.needs import needs_of

COSTS = st.lists(st.tuples(st.integers(1, 20 * GIB), st.floats(1, 500)), min_size=1, max_size=12)
NODES = st.builds(Budget, st.integers(1, 20), st.integers(GIB, 100 * GIB))
# In a process that cannot import Ray.
WITHOUT_RAY = """import sys
sys.modules["ray"] = None
from sparkwheels import cli
from sparkwheels.workflows import pipeline
from sparkwheels.workflows import ray as spread
cli.main()"""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ray", "head:6379"], "--ray needs Ray, which is not installed"),
        (["--ray", "head:6379", "--jobs", "4"], "--jobs and --memory do not go with --ray"),
        ([], "there is no profile 'absent' in pins/"),
    ],
)
def test_only_the_flag_needs_ray(flags, message):
    argv = [sys.executable, "-c", WITHOUT_RAY, "wheels.all", "--profile=absent", *flags]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[0]) == (2, f"error: {message}")


@pytest.mark.parametrize("address", ["ray://head:10001", "head:99999", "head:", "a b", "auto"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(BadInput, match="--ray is"):
        spread.builder(address)


def test_an_index_for_this_host_alone_is_refused(home):
    pytest.importorskip("ray")
    from sparkwheels.workflows.ray.driver import shared_index

    with pytest.raises(BadInput, match="an index that the workers can reach"):
        shared_index(home)


def test_a_head_that_does_not_answer_is_told_at_once():
    pytest.importorskip("ray")
    from sparkwheels.workflows.ray.cluster import connected

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Failure, match="Ray does not answer"), connected(*closed.getsockname()):
            pass


@given(COSTS, NODES)
def test_every_part_fits_the_smallest_node(costs, node):
    needs = needs_of(costs, node)
    assert 1 <= needs.jobs <= min(node.jobs, len(costs))
    assert min(needs.jobs * max(costs)[0], node.memory) <= needs.memory <= node.memory


def test_a_part_asks_for_the_cores_that_it_can_keep_busy():
    spark = Budget(20, 100 * GIB)
    assert needs_of([(GIB, 60), (GIB, 5), (GIB, 5)], spark) == Budget(1, GIB)
    assert needs_of([(8 * GIB, 200)] * 90, spark) == Budget(12, 96 * GIB)


@given(st.lists(COSTS, min_size=1, max_size=8), st.integers(1, 4), NODES)
def test_a_projection_lies_between_perfect_and_serial(modules, machines, node):
    seconds = [seconds for costs in modules for _, seconds in costs]
    perfect = max(*seconds, sum(seconds) / (machines * node.jobs))
    assert perfect - 1e-6 <= simulate(modules, machines, node) <= sum(seconds) + 1e-6


def test_a_projection_keeps_to_the_memory():
    modules = [[(8 * GIB, 100.0)]] * 8
    assert [simulate(modules, n, Budget(20, 16 * GIB)) for n in (1, 2, 4)] == [400, 200, 100]


def test_wheels_differ_by_members_bytes_and_code_but_not_by_symbols(tmp_path):
    def wheel(value, *flags, **members):
        source, path = f"int f() {{ return {value}; }}", tmp_path / f"{os.urandom(4).hex()}.whl"
        argv = ["g++", "-shared", "-xc++", "-", "-o", tmp_path / "f.so", *flags]
        subprocess.run(argv, input=source, text=True, check=True)
        with ZipFile(path, "w") as archive:
            archive.write(tmp_path / "f.so", "f.so")
            for name, text in members.items():
                archive.writestr(name, text)
        return path

    first = wheel(1, code="1", extra="")
    assert differences(first, wheel(1, "-g", code="1", extra="")) == []
    assert differences(first, wheel(2, code="2")) == [
        "code: other bytes",
        f"extra: only in {first}",
        "f.so: other bytes, even when stripped",
    ]
