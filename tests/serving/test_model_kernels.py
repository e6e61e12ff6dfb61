"""How models' kernels get into a build: from a profile's `models`, and from real runs."""

import json
import subprocess

import pytest

from sparkwheels.builder.plan import plan
from sparkwheels.deploy.caches import jit_volumes
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.nodes import inspect_node
from sparkwheels.image import jit_keys, naming
from sparkwheels.serving.check.dry_run.answer import STAGES, Answer, LoadedModule, Remark
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.models import learn, lock_models
from sparkwheels.workflows.pins.locking import current_lock, save_lock
from sparkwheels.workflows.project import Project
from workspace import started

CACHE = "flashinfer-jit-cache"
BUILD_LOG = """\
{"toolchain": "nvcc", "name": "xqa_otter", "seconds": 20.1}
{"toolchain": "cute_dsl", "name": "norm_sm121a_cute_dsl/rmsnorm", "seconds": 3}
{"toolchain": "nvcc", "name": "sampling", "seconds": 0.01}
{"toolchain": "nvcc", "name": "*", "seconds": 1}
{"toolchain": "nvcc", "name": "cut_sh
"""


@pytest.fixture
def open_project(workspace, monkeypatch):
    """Return a function that opens a child of quick, with these lines."""
    monkeypatch.chdir(workspace.root)
    workspace.write("otter/config.json", "{}")

    def open_project(lines=""):
        workspace.profile(f'extends = "quick"\n{lines}\n')
        return Project.open("demo", "host", offline=True)

    return open_project


@pytest.fixture
def asked(monkeypatch):
    """The questions that vLLM got. It loads one module for each flag, and refuses --bad."""
    questions = []

    def answer(question):
        questions.append(question)
        modules = {
            f"for{flag.replace('-', '_')}": LoadedModule(1, False) for flag in question.flags[:1]
        }
        problems = [Remark("flag", "no flag --bad")] if "--bad" in question.flags else []
        answered = list(STAGES[:3] if "--crash" in question.flags else STAGES)
        return Answer(answered=answered, modules=modules, problems=problems)

    monkeypatch.setattr(lock_models, "_ask", lambda *given: list(map(answer, given[3])))
    return questions


def updated(project, locked=False):
    lock = current_lock(project)
    if models := lock_models.find_unlocked(project, lock, locked=locked):
        assert CACHE not in models.needs
        lock = models.add_to(project, lock, [])
        save_lock(project, lock)
    return lock


def targets(project, lock):
    return plan(project.loaded, project.host, lock)


def test_a_models_modules_change_only_the_jit_cache(open_project, asked):
    plain = open_project()
    before = targets(plain, current_lock(plain))
    project = open_project('models = ["./otter --fp8"]')
    after = targets(project, updated(project))
    assert [name for name in after if after[name].key != before[name].key] == [CACHE]
    assert "for__fp8" in after[CACHE].recipe.wanted()

    plain = open_project()
    assert targets(plain, current_lock(plain))[CACHE].key == before[CACHE].key


def test_the_lock_answers_until_the_question_changes(open_project, asked, workspace):
    project = open_project('models = ["./otter --fp8"]')
    with pytest.raises(Failure, match=r"does not have the kernels of \./otter"):
        updated(project, locked=True)
    updated(project)
    updated(project, locked=True)
    assert len(asked) == 1

    workspace.write("otter/config.json", '{"head_dim": 64}')
    updated(project)
    assert len(asked) == 2

    (workspace.root / "otter").rename(workspace.root / "gone")  # As on another host.
    assert updated(project, locked=True).model_modules() == {"for__fp8"}


def test_a_model_that_vllm_refuses_stops_the_build(open_project, asked):
    with pytest.raises(Failure, match=r"demo\.toml: model \./otter --bad: no flag --bad"):
        updated(open_project('models = ["./otter --bad"]'))


def test_a_part_of_a_models_modules_is_never_locked(open_project, asked):
    with pytest.raises(Failure, match="could not check the kernels"):
        updated(open_project('models = ["./otter --crash"]'))


def test_a_login_stays_out_of_the_lock(open_project):
    with pytest.raises(BadInput, match="leave its login out"):
        open_project('models = ["https://me:secret@example.invalid/a.yaml"]')


def test_learning_adds_each_new_module_once(open_project, workspace):
    open_project("# Mine.")
    workspace.write("built.jsonl", BUILD_LOG)
    line = "INFO flashinfer.jit: Building JIT module gemm; this can take several minutes\r\n"
    (workspace.root / "server.log").write_text(line, encoding="utf-16", newline="")
    words = ("models.learn", "--log", "built.jsonl", "--log", "server.log")
    assert workspace.run(*words)["added"] == ["gemm", "xqa_otter"]
    project = Project.open("demo")
    assert {"gemm", "xqa_otter"} < set(project.profile.components[CACHE].wanted())
    assert "# Mine." in project.file.read_text()
    assert learn.learn(project, {"gemm"}, dry_run=False) == []


@pytest.mark.slow
def test_a_volume_outlasts_its_release_and_goes_with_its_last_image(home, tmp_path_factory):
    base = started("docker", home, tmp_path_factory).image
    key = home.root.name + str(id(home))
    tags = [naming.tag("volumes", f"{key}-{number}") for number in (1, 2)]

    def docker(*words):
        return subprocess.check_output(["docker", *words], text=True).strip()

    def make_image(tag):
        labels = {naming.RELEASE_LABEL: tag.rpartition(":")[2], f"{jit_keys.LABEL}flashinfer": key}
        container = docker("create", base, "true")
        docker("commit", *(f"--change=LABEL {k}={v}" for k, v in labels.items()), container, tag)
        docker("rm", container)
        return inspect_node(LOCALHOST, tag, "docker")

    def unused(dropped):
        return {name for name in jit_volumes.prune("docker", dropped, dry_run=True) if key in name}

    old, new = map(make_image, tags)
    mounts = jit_volumes.volumes(old.image)
    try:
        log = jit_volumes.VARIABLES["FLASHINFER_JIT_BUILD_LOG"]
        record = json.dumps({"toolchain": "nvcc", "name": "xqa_otter"})
        flags = [f"--volume={name}:{path}" for path, name in mounts.items()]
        docker(
            "run", "--rm", "--network=none", *flags, tags[0], "sh", "-c", f"echo '{record}' > {log}"
        )
        assert jit_volumes.read_build_logs(new, new.image).strip() == record
        assert unused(set()) == set()
        assert unused({tags[0]}) == {mounts[jit_volumes.ROOT]}
        assert unused(set(tags)) == set(mounts.values())
    finally:
        subprocess.run(["docker", "volume", "rm", *mounts.values()], capture_output=True)
        docker("rmi", *tags)
