"""Which release's binaries a vLLM tree may use. The trees here are miniatures."""

import zipfile

import pytest

from gitserver import GitServer, write_files
from packageserver import PackageServer
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.builder.plan import plan
from sparkwheels.builder.run import build_all
from sparkwheels.lock.model import Lock
from sparkwheels.lock.refresh import lock_components
from sparkwheels.sources.describe import version_after
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.pins.locking import lock_context
from sparkwheels.workflows.project import Project

QUICK = '[components.vllm]\nrecipe = "vllm-release"\nwheel = "vllm==1.1"\n'
CORE = '[components.vllm]\nrecipe = "vllm"\nsdist = "vllm==1.1"\nexternals = "release"\n'


def attention(tag):
    text = f"FetchContent_Declare(vllm-flash-attn GIT_REPOSITORY fa.git GIT_TAG {tag})"
    return {"cmake/external_projects/fa.cmake": text}


def tree(version):
    return {
        "CMakeLists.txt": "",
        "setup.py": "",
        "csrc/kernel.cu": version,
        "rust/main.rs": "",
        "requirements/cuda.txt": "torch==2.1\nweb\n",
        "vllm/__init__.py": "",
        "vllm/old.py": "",
        **attention(f"fa-{version}"),
    }


class Fork:
    """A fork at the tag v1.1, beside an index with releases 1.0 and 1.1."""

    def __init__(self, root, repository):
        self.root, self.repository = root, repository

    def lock(self, profile, **source):
        write_files(self.root, {"pins/demo.toml": profile})
        changes = {"components": {"vllm": source or {"git": self.repository.url, "ref": "main"}}}
        self.project = Project.open("demo", "host", changes=changes)
        return lock_components(lock_context(self.project), Lock(), (), False)["vllm"]

    def build(self, profile):
        lock, project = Lock(components={"vllm": self.lock(profile)}), self.project
        targets = list(plan(project.loaded, project.host, lock).values())
        built = build_all(project.loaded, project.host, targets, {}, Budget(1, GIB))["vllm"]
        with zipfile.ZipFile(built.path) as wheel:
            return built, {name: wheel.read(name).decode() for name in wheel.namelist()}


@pytest.fixture
def fork(tmp_path, monkeypatch):
    with PackageServer() as index, GitServer(tmp_path / "forge") as forge:
        for version in ("1.0", "1.1"):
            index.add_sdist("vllm", version, tree(version))
            built = {"vllm/third_party/x.h": version, "vllm/vllm-rs": "", "vllm/old.py": ""}
            index.add_wheel("vllm", version, built, ["torch==2.1", "web", 'a; extra == "b"'])
        repository = forge.repository("vllm", tree("1.1"))
        repository.tag("v1.1")
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.chdir(tmp_path)
        yield Fork(tmp_path, repository)


def test_a_python_commit_is_laid_over_the_release(fork):
    requirements = {"requirements/cuda.txt": "torch == 2.1\nweb>=2\n"}
    fork.repository.commit({"vllm/new.py": "new", "vllm/old.py": None, **requirements})
    built, members = fork.build(QUICK)
    assert built.action == "repacked" and built.wheel.version.startswith("1.2.dev1+")
    assert built.wheel.origin == "Python from its source; binaries from release 1.1"
    assert members["vllm/new.py"] == "new" and "vllm/old.py" not in members
    assert members["vllm/third_party/x.h"] == "1.1" and "vllm/vllm-rs" in members
    [metadata] = (text for name, text in members.items() if name.endswith("/METADATA"))
    assert {"Requires-Dist: web>=2", 'Requires-Dist: a; extra == "b"'} <= {*metadata.splitlines()}
    assert "Requires-Dist: web\n" not in metadata


def test_another_rust_front_end_is_left_out(fork):
    fork.repository.commit({"rust/main.rs": "changed"})
    built, members = fork.build(QUICK)
    assert "vllm/vllm-rs" not in members and "has no Rust front end" in built.wheel.notes[0]


@pytest.mark.parametrize(
    ("change", "message", "hint"),
    [
        ({"csrc/new.cu": ""}, "nearest release, 1.1, in csrc/new.cu$", "core and spark"),
        ({"csrc/kernel.cu": None}, "in csrc/kernel.cu$", "core and spark"),
        (attention("later"), "externals have to be compiled too: vllm-flash-attn", "nightly"),
        ({"requirements/cuda.txt": "torch==2.2"}, "the version of torch", "nightly"),
    ],
)
def test_what_must_be_compiled_is_named(fork, change, message, hint):
    fork.repository.commit(change)
    with pytest.raises(Failure, match=message) as raised:
        fork.lock(QUICK)
    assert hint in raised.value.hint


def test_externals_come_only_from_a_release_that_pins_the_same(fork):
    fork.repository.commit({"csrc/kernel.cu": "changed"})
    fork.repository.tag("v1.2.1rc0")
    fork.repository.commit({"vllm/new.py": ""})
    locked = fork.lock(CORE)
    assert (locked.version, locked.inputs["release"].asked) == ("1.2.1rc1.dev1", "vllm==1.1")
    fork.repository.commit(attention("later"))
    with pytest.raises(Failure, match=r"The nearest, 1\.1, differs in vllm-flash-attn"):
        fork.lock(CORE)
    assert fork.lock(CORE + 'release = "1.0"').inputs["release"].asked == "vllm==1.0"


def test_a_checkout_and_an_sdist_need_no_other_setting(fork):
    fork.repository.commit({"vllm/new.py": ""})
    assert fork.lock(QUICK, path=str(fork.repository.path)).version == "1.2.dev1"
    assert fork.lock(QUICK, sdist="vllm==1.0").inputs["release"].asked == "vllm==1.0"
    assert fork.lock(CORE, wheel="vllm==1.0").version == "1.0"


def test_a_fork_without_tags_is_told_so(fork, capsys):
    fork.repository.git("tag", "--delete", "v1.1")
    assert fork.lock(QUICK).inputs["release"].asked == "vllm==1.1"
    assert "no tag tells this source's version" in capsys.readouterr().err


@pytest.mark.parametrize("profile", ["quick", "core"])
def test_a_bare_ref_is_of_upstreams_repository(profile):
    project = Project.open(profile, changes={"components": {"vllm": {"ref": "main"}}})
    assert project.profile.components["vllm"].git == "https://github.com/vllm-project/vllm.git"


@pytest.mark.parametrize(
    ("tag", "commits", "version"),
    [
        ("0.36.1rc0", 1, "0.36.1rc1.dev1"),
        ("0.35.0", 12, "0.35.1.dev12"),
        ("0.35.0", 0, "0.35.0"),
        ("1.0.post1", 2, "1.0.post2.dev2"),
        ("2.0.dev0", 3, "2.0.dev3"),
    ],
)
def test_versions_past_a_tag(tag, commits, version):
    assert version_after(tag, commits) == version
