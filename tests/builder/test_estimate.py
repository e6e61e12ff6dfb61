"""What wheels.plan expects a build to cost."""

import pytest

from gitserver import read_files
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.builder.estimate import estimate
from sparkwheels.builder.plan import plan
from sparkwheels.builder.usage import REPORT, Compile
from sparkwheels.workflows.building import preflight
from sparkwheels.workflows.project import Project
from support import sparkwheels


def shipped(name, budget):
    project = Project.open(name, "host", offline=True)
    targets = plan(project.loaded, project.host, project.stored_lock())
    return estimate(project.loaded, project.host, list(targets.values()), budget)


def test_a_repack_is_told_from_a_compile():
    quick, core = (shipped(name, Budget(2, 20 * GIB)) for name in ("quick", "core"))
    assert {name: wheel.kind for name, wheel in quick.wheels.items()}.items() >= {
        "vllm": "repack",
        "flashinfer": "package",
        "flashinfer-jit-cache": "compile",
    }.items()
    assert core.wheels["vllm"].kind == "compile"
    assert core.compiles.files >= quick.compiles.files + 114
    assert quick.disk > 5e9  # The vault is empty, so torch and CUDA are still to come.


def test_time_and_memory_follow_the_budget():
    small, large = (shipped("core", Budget(jobs, 100 * GIB)) for jobs in (2, 20))
    assert small.seconds == pytest.approx(10 * large.seconds, rel=0.1)
    assert small.memory < large.memory <= 100 * GIB
    assert shipped("core", Budget(20, 4 * GIB)).seconds == small.seconds


def test_a_resumed_build_says_that_less_time_is_left(capsys):
    budget = Budget(2, 20 * GIB)
    preflight.announce(shipped("core", budget))
    assert "If it is interrupted, it resumes" in capsys.readouterr().err

    project = Project.open("core", "host", offline=True)
    vllm = plan(project.loaded, project.host, project.stored_lock())["vllm"]
    (unfinished := project.home.work / vllm.key).mkdir(parents=True)
    compiled = Compile(file="a.cu.o", memory=GIB, seconds=60, killed=False, start=0, end=60)
    (unfinished / REPORT).write_text(compiled.model_dump_json() + "\n")
    preflight.announce(shipped("core", budget))
    assert "part of that time is already spent" in capsys.readouterr().err


@pytest.mark.network
def test_a_plan_takes_source_flags_and_rewrites_no_lock(workspace):
    workspace.run("pins.lock")
    project = workspace.root / "hello/pyproject.toml"
    project.write_text(project.read_text().replace('version = "', 'version = "2'))
    before = read_files(workspace.root)
    done = sparkwheels(*workspace.words("wheels.plan"), cwd=workspace.root)
    assert "demo.lock is out of date, and was left so" in done.stderr
    [wheel] = workspace.run("wheels.plan", "--component=hello", "--path=hello")["wheels"]
    assert (wheel["action"], wheel["version"][0]) == ("build", "2")
    assert read_files(workspace.root) == before
