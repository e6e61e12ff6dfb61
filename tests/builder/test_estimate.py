"""What wheels.plan expects a build to cost."""

import pytest

from gitserver import read_files
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.builder.estimate import estimate
from sparkwheels.builder.plan import plan
from sparkwheels.builder.usage import REPORT, Compile
from sparkwheels.engines.host import HostEngine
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


def test_a_resumed_build_estimates_what_is_left():
    budget = Budget(2, 20 * GIB)
    whole = shipped("core", budget)
    assert not whole.resumes

    project = Project.open("core", "host", offline=True)
    vllm = plan(project.loaded, project.host, project.stored_lock())["vllm"]
    (unfinished := project.home.work / vllm.key).mkdir(parents=True)
    compiled = Compile(file="a.cu.o", memory=GIB, seconds=60, killed=False, start=0, end=60)
    (unfinished / REPORT).write_text(compiled.model_dump_json() + "\n")
    rest = shipped("core", budget)
    assert rest.resumes
    assert rest.compiles.cpu_seconds == pytest.approx(whole.compiles.cpu_seconds - 60)


@pytest.mark.parametrize(("native_tools", "least", "most"), [(True, 1.05, 1.3), (False, 6, 10)])
def test_emulation_is_counted(monkeypatch, native_tools, least, most):
    budget = Budget(2, 20 * GIB)
    native = shipped("core", budget)
    monkeypatch.setattr(HostEngine, "is_emulated", True)
    monkeypatch.setattr(HostEngine, "has_native_tools", native_tools)
    assert least < shipped("core", budget).seconds / native.seconds < most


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
