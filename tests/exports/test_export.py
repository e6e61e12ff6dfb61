"""What an export holds, and that real installers can use it."""

import shlex
import shutil
import socket
import subprocess

import pytest

from exports.exports_support import StaticHost, snapshot
from index.index_support import Host, make_release, make_wheel
from sparkindex.instructions import pip_line, simple_url, uv_line
from sparkwheels import index, profile
from sparkwheels.cli import namespace
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.exports import signing
from sparkwheels.exports.catalog import CATALOG, open_catalog
from sparkwheels.exports.writer import ExportWriter, writing
from sparkwheels.lock.model import Lock
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows.exports import definition, portable
from sparkwheels.workflows.exports.documents import public_documents
from sparkwheels.workflows.exports.export import ExportRequest, export
from sparkwheels.workflows.project import Project
from support import CHECKOUT, need

pytestmark = pytest.mark.slow


@pytest.fixture
def export_again(publisher, monkeypatch):
    """Export in this process, as the publisher."""
    monkeypatch.setenv("SPARKWHEELS_HOME", str(publisher.home.root))
    monkeypatch.chdir(publisher.workspace)

    def export_again(directory, release="", **request):
        chosen = index.find_release(publisher.home, "demo", parse_cpu(), release)
        return export(Project.open("demo", "host"), chosen, ExportRequest(directory, **request))

    return export_again


def version_in(built):
    return built["wheels"][0]["version"]


def follow(host, url):
    line = {"pip": pip_line, "uv": uv_line}[host.installer](simple_url(url, "demo"))
    host.install(*shlex.split(line.partition(" install ")[2]))
    return host.installed()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_follow_it_and_check_hashes(publisher, site, installer, tmp_path):
    host = Host(tmp_path / "host", installer)
    top = f"{publisher.new.as_uri()}/demo/releases/{publisher.first['release']}"
    host.install(
        "--index-url", f"{top}/simple/", "--require-hashes", "-r", f"{top}/requirements.txt"
    )
    assert host.installed() == {"greeter": version_in(publisher.first), "colours": "2.0"}

    wheel = site.root / "files" / publisher.second["wheels"][0]["filename"]
    good = wheel.read_bytes()
    wheel.write_bytes(make_wheel(tmp_path, "greeter", version_in(publisher.second)).read_bytes())
    line = ["-U", "--index-url", simple_url(site.root_url, "demo"), "sparkwheels-stack"]
    assert "hash" in host.install(*line, "--no-cache-dir", check=False).stderr.lower()
    wheel.write_bytes(good)
    assert follow(host, site.root_url)["greeter"] == version_in(publisher.second)


def test_it_holds_the_definition_and_nothing_of_the_publishers_machine(publisher):
    top = publisher.new / "demo/releases" / publisher.first["release"]
    assert "'first'" in next(top.glob("definition-*/patches/greeting.patch")).read_text()
    assert {"manifest.json", "smoke.json", "Dockerfile"} < {path.name for path in top.iterdir()}
    assert "Has not run on a GPU." in (publisher.new / "index.html").read_text()
    private = [
        *(str(publisher.home.root.parent), publisher.packages.root_url.partition("//")[2]),
        *("mirror-password", "hf_of_the_publisher", f"//{socket.gethostname()}"),
        *(publisher.signer.private_key, (publisher.home.root / "index-token").read_text().strip()),
    ]
    for path in snapshot(publisher.new):
        assert not [text for text in private if text.encode() in path.read_bytes()], path


def test_only_what_is_new_or_damaged_is_written(publisher, site, export_again):
    before = snapshot(site.root)
    assert not export_again(site.root).written
    assert snapshot(site.root) == before
    name = f"files/{publisher.second['wheels'][0]['filename']}"
    (site.root / name).write_bytes(bytes((site.root / name).stat().st_size))
    assert list(export_again(site.root).written) == [name]


def test_an_earlier_release_is_exported_with_the_patch_that_it_had(
    publisher, export_again, tmp_path
):
    export_again(tmp_path, publisher.first["release"])
    [patch] = tmp_path.glob("demo/releases/*/definition-*/patches/greeting.patch")
    assert "'first'" in patch.read_text()


def test_another_cpu_is_added_beside_the_first(publisher, site, export_again, tmp_path):
    ours = index.find_release(publisher.home, "demo", parse_cpu(), publisher.first["release"])
    cpu = {"x86_64": "aarch64", "aarch64": "x86_64"}[ours.cpu]
    other = ours.model_copy(update={"id": "a" * 12, "cpu": cpu})
    definition.keep(publisher.home, other, definition.kept(publisher.home, ours))
    with index.catalogue.reading(publisher.home) as store:
        store.change("demo", "stage", manifest=other.model_dump(mode="json"))
        with pytest.raises(Failure, match="never passed a smoke test"):
            export_again(site.root, other.id)
        store.change("demo", "smoke", release=other.id, result={"depth": "load", "checks": []})
    export_again(site.root, other.id)
    profiles = open_catalog((site.root / CATALOG).read_bytes(), publisher.key, "it").profiles
    promoted = {cpu: entry.release for cpu, entry in profiles["demo"].promoted().items()}
    assert promoted == {ours.cpu: publisher.second["release"], cpu: other.id}
    installed = follow(Host(tmp_path / "host", "uv"), site.root_url)
    assert installed["greeter"] == version_in(publisher.second)


def test_every_link_works_after_each_write(publisher, export_again, monkeypatch, tmp_path):
    """A reader may come at any moment, and the writer may be killed at any."""
    root, write = shutil.copytree(publisher.old, tmp_path / "export"), ExportWriter.write

    def write_and_read(self, *arguments, **options):
        document = write(self, *arguments, **options)
        catalog = open_catalog((root / CATALOG).read_bytes(), publisher.key, "it")
        for name, file in catalog.files.items():
            assert files.sha256(root / "files" / name) == file.sha256
        for release, kept in catalog.profiles["demo"].releases.items():
            for path, signed in kept.documents.items():
                assert files.sha256(root / "demo/releases" / release / path) == signed.sha256
        pages = {
            page.parent.name: page.read_text() for page in root.glob("demo/simple/*/index.html")
        }
        assert pages["sparkwheels-stack"].count("<a ") <= pages["greeter"].count("<a ")
        stack = (root / "demo/constraints.txt").read_text().split()[0].partition("==")[2]
        assert stack in pages["sparkwheels-stack"]
        return document

    monkeypatch.setattr(ExportWriter, "write", write_and_read)
    assert list(export_again(root).written)[-1] == CATALOG


def test_large_files_can_live_elsewhere(publisher, site, export_again, tmp_path):
    with StaticHost(tmp_path / "assets") as assets:
        export_again(site.root, files_url=f"{assets.root_url}/")
        shutil.move(site.root / "files", assets.root)
        # CI has only the pages, and names a new place for each run's files.
        assert not export_again(site.root, files_url="https://example.invalid/next/").written
        assert follow(Host(tmp_path / "host", "uv"), site.root_url)["colours"] == "2.0"
    assert not [path for path in site.requests if path.startswith("/files/")]


def test_dependencies_can_be_linked_without_the_login(publisher, export_again, tmp_path):
    export_again(tmp_path, dependencies="link")
    page = (tmp_path / "demo/simple/colours/index.html").read_text()
    assert f'href="{publisher.packages.root_url}/files/colours-2.0' in page
    assert not list(tmp_path.glob("files/colours*"))


def test_other_files_and_other_keys_are_not_overwritten(site, home, tmp_path):
    (tmp_path / "index.html").write_text("my page")
    for root, reason in ((tmp_path, "is not an export"), (site.root, "another key")):
        with pytest.raises(Failure, match=reason), writing(root, signing.own_signer(home), None):
            pass
    assert (tmp_path / "index.html").read_text() == "my page"


def test_the_key_is_made_once_and_can_be_given_to_ci(home, monkeypatch, publisher):
    assert signing.own_signer(home).public_key == signing.own_signer(home).public_key
    assert (home.root / "signing-key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv(signing.KEY_VARIABLE, f"{publisher.signer.private_key}\r\n")
    assert signing.own_signer(home).public_key == publisher.key
    with pytest.raises(BadInput, match="must stay secret") as caught:
        signing.parse_public_key(publisher.signer.private_key, "--key")
    assert publisher.signer.private_key not in str(caught.value)


@pytest.mark.parametrize("name", ["spark", "source", "mxfp4"])
def test_a_shipped_profile_survives_being_flattened(name, home, tmp_path):
    project = Project.open(name)
    definition.write(definition.definition_of(project, project.stored_lock()), tmp_path)
    _, settings, lock = definition.read(tmp_path, home, name)
    assert settings == project.profile and lock == project.stored_lock()
    assert not list(portable.local_references(settings, lock, tmp_path))


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ('[components.a]\ngit = "{root}"', "the source of a is on this machine"),
        ('[components.a]\nsdist = "a==1"\nenv.HF_TOKEN = "x"', "sets HF_TOKEN"),
        ('[components.a]\nsdist = "a==1"\nenv.AWS_ACCESS_KEY_ID = "x"', "sets AWS_ACCESS_KEY_ID"),
        ('[components.a]\nsdist = "a==1"\nenv.NGC_KEY = "x"', "sets NGC_KEY"),
        ('[components.a]\nsdist = "a==1"\nenv.CFLAGS = "-I{root}/inc"', "the workspace's path"),
    ],
)
def test_what_a_wheel_would_tell_is_refused(text, refusal, home, tmp_path, monkeypatch):
    files.write_text(tmp_path / "pins/demo.toml", text.format(root=tmp_path))
    monkeypatch.chdir(tmp_path)
    project, release = Project.open("demo", "host"), make_release("demo", [])
    definition.keep(home, release, definition.definition_of(project, Lock()))
    with pytest.raises(BadInput, match=refusal):
        public_documents(project, release)


def test_local_paths_and_logins_are_taken_out_of_a_profile(home, tmp_path):
    text = """
        models = ["/data/secret/otter --chat-template=~/my/t.jinja", "org/name"]
        components.a.path = "/home/me/a"
        components.b.git = "https://me:password@example.invalid/b"
        image.files."/etc/a" = { path = "/home/me/file" }
    """
    files.write_text(tmp_path / "pins/demo.toml", text)
    table = portable.portable_table(profile.load(Workspace(tmp_path, home), "demo"))
    assert table["models"] == ["local/otter --chat-template=local/t.jinja", "org/name"]
    assert "/home/me" not in str(table) and "password" not in str(table)


def test_the_workflow_passes_actionlint_and_names_real_tasks():
    workflow = CHECKOUT / ".github/workflows/publish.yml"
    for line in workflow.read_text().replace("\\\n", "").splitlines():
        if words := line.partition("./run sparkwheels ")[2].rstrip(")").split():
            flags = {f"--{a.name}".replace("_", "-") for a in namespace[words[0]].get_arguments()}
            assert {word for word in words if word.startswith("--")} <= flags, line
    need(shutil.which("actionlint"), "actionlint")
    subprocess.run(["actionlint", workflow], check=True)
