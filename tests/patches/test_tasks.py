"""patches.add, patches.edit and patches.check, through the real command."""

import difflib
import json
import sys
from pathlib import Path

import pytest

from gitserver import GitServer, read_files, write_files
from packageserver import PackageServer
from sparkwheels import patches
from sparkwheels.patches.origin import ChangeAddress, locate
from sparkwheels.util.errors import BadInput
from support import sparkwheels

LINES = "".join(f"line {number}\n" for number in range(1, 31))
RELEASE = {"hello/core.py": LINES, "hello/old.py": LINES.upper(), ".gitignore": "*.gen\n"}


def edited(*numbers, text=LINES):
    for number in numbers:
        text = text.replace(f"line {number}\n", f"edit {number}\n")
    return text


class Shop:
    """A workspace whose one component is `hello` at v1.0, a tag that main has left behind."""

    def __init__(self, root, forge):
        self.root = root / "workspace"
        self.hello = forge.repository("team/hello", RELEASE)
        self.hello.tag("v1.0")
        self.hello.commit({"hello/core.py": edited(8), "tests/test_core.py": "one\n"})
        self.source(f'git = "{self.hello.url}"\nref = "v1.0"  # Ours.\n')

    def source(self, lines):
        write_files(self.root, {"pins/demo.toml": f"# Demo.\n[components.hello]\n{lines}"})

    def run(self, task, *words, status=0, env=None):
        done = sparkwheels(task, "--profile=demo", "--json", *words, cwd=self.root, env=env)
        assert done.returncode == status, done.stderr
        assert "s3cr3t" not in done.stdout + done.stderr
        return json.loads(done.stdout)

    def track(self, name, before, after, header=""):
        sides = (text.splitlines(keepends=True) for text in (before, after))
        diff = "".join(difflib.unified_diff(*sides, "a/hello/core.py", "b/hello/core.py"))
        return write_files(self.root / "patches/hello", {name: header + diff}) / name

    def list(self, *names):
        with (self.root / "pins/demo.toml").open("a") as file:
            file.write(f"patches = {json.dumps([f'hello/{name}' for name in names])}\n")

    def result(self, base=RELEASE):
        """The tree that the stored patches make of the release."""
        tree = write_files(self.root.parent / "result", base)
        stored = sorted((self.root / "patches").rglob("*.patch"))
        patches.apply([patches.load(path, path.name) for path in stored], tree)
        return {name: x.decode() for name, x in read_files(tree).items()}


@pytest.fixture
def forge(tmp_path):
    with GitServer(tmp_path / "forge") as server:
        yield server


@pytest.fixture
def shop(tmp_path, forge):
    return Shop(tmp_path, forge)


def test_a_pull_request_against_main_is_merged_once_and_stored(shop, forge):
    hello = shop.hello
    page = hello.pull_request(
        7,
        {"hello/core.py": edited(8, 10), "tests/test_core.py": "two\n", "docs/a.md": "a\n"},
        {"hello/old.py": None, "hello/new.py": LINES.upper(), "hello/a.gen": b"\0", "NOTES": "n\n"},
        title="[Bugfix] Mend line 10",
    )
    head = hello.git("rev-parse", "refs/pull/7/head")
    hello.commit({"hello/core.py": edited(8, 25)})
    forge.login = ("ada", "s3cr3t")
    added = shop.run("patches.add", forge.with_login(page), "--code-only", "--exclude=NOTES")
    assert added["patch"] == "hello/0001-mend-line-10.patch"
    assert shop.result() == {
        ".gitignore": "*.gen\n",
        "hello/core.py": edited(10),
        "hello/new.py": LINES.upper(),
        "hello/a.gen": "\0",
    }
    stored = patches.load(Path(added["path"]), "")
    assert (stored.why, stored.upstream) == ("[Bugfix] Mend line 10", page)
    assert head in stored.header and "Author: tests <tests@example.invalid>" in stored.header
    profile = (shop.root / "pins/demo.toml").read_text()
    assert profile.endswith('"v1.0"  # Ours.\npatches = ["hello/0001-mend-line-10.patch"]\n')
    assert "s3cr3t" not in stored.header


def test_a_merged_pull_request_and_a_commit_stack_up_and_are_not_added_twice(shop):
    hello = shop.hello
    hello.pull_request(7, {"hello/core.py": edited(8, 20)}, {"hello/core.py": edited(8, 20, 28)})
    hello.commit({"hello/core.py": edited(2, 8)})
    hello.git("merge", "--no-ff", "--message=Merge", "refs/pull/7/head")
    commit = hello.commit({"hello/core.py": edited(2, 8, 18, 20, 28)}, "Mend line 18")
    shop.run("patches.add", "7")
    added = shop.run("patches.add", commit[:9], "--why=It crashes.\n--- a/x", "--name=Crash")
    assert added["patch"] == "hello/0002-crash.patch"
    assert (
        shop.run("patches.add", f"{hello.url[:-4]}/commit/{commit}")["state"] == "already upstream"
    )
    assert shop.result()["hello/core.py"] == edited(18, 20, 28)


def test_a_branch_and_a_range_each_become_one_patch(shop):
    hello = shop.hello
    hello.git("checkout", "--quiet", "-b", "fix/lines")
    hello.commit({"hello/core.py": edited(8, 15)}, "Mend two lines")
    hello.commit({"hello/core.py": edited(8, 15, 25)})
    hello.git("checkout", "--quiet", "main")
    assert "v1.0..main" in shop.run("patches.add", "main", status=2)["hint"]
    assert shop.run("patches.add", "fix/lines")["patch"] == "hello/0001-mend-two-lines.patch"
    assert shop.result()["hello/core.py"] == edited(15, 25)
    shop.run("patches.add", "v1.0..fix/lines~2", "--code-only")
    assert shop.result()["hello/core.py"] == edited(8, 15, 25)


def test_a_patch_from_a_container_is_added_and_reversed_and_a_stray_one_leaves_no_tree(shop, home):
    file = shop.track("x", LINES, edited(4))
    text = file.read_text().replace(" a/", " a/usr/lib/dist-packages/")
    file.write_text(text.replace(" b/", " b/usr/lib/dist-packages/"))
    assert shop.run("patches.add", file)["files"] == ["hello/core.py"]
    assert shop.result()["hello/core.py"] == edited(4)
    shop.run("patches.add", file, "--reverse")
    assert shop.result() == RELEASE
    failed = shop.run("patches.add", file, "--directory=src", status=2)
    assert "src/hello/core.py, which is not in the source" in failed["error"]
    assert not list(home.root.glob("edits/*/*"))


def test_a_conflict_opens_in_edit_and_is_listed_only_once_it_is_settled(shop):
    change = {"hello/core.py": edited(20).replace("line 8", "mine"), "tests/test_core.py": "two\n"}
    before = read_files(shop.root)
    error = shop.run("patches.add", shop.hello.pull_request(7, change), status=1)
    assert "conflicts in hello/core.py, tests/test_core.py.rej" in error["error"]
    assert "patches.edit hello/0001-fix-a-fault.patch --profile demo --save" in error["hint"]
    assert "--profile demo --discard" in error["hint"]
    assert read_files(shop.root) == before
    tree = Path(shop.run("patches.edit", "0001")["tree"])
    assert "<<<<<<< HEAD\nline 8\n" in (tree / "hello/core.py").read_text()
    write_files(tree, change | {"tests/test_core.py": None, "tests/test_core.py.rej": None})
    shop.run("patches.edit", "0001", "--save")
    assert shop.result() == RELEASE | {"hello/core.py": change["hello/core.py"]}
    assert not tree.exists()


def test_a_mail_saved_on_windows_is_added_to_an_sdist(shop, tmp_path):
    shop.hello.commit({"hello/core.py": edited(8, 20)}, "Mend line 20")
    mail = shop.hello.git("format-patch", "-1", "--stdout").replace("\n", "\r\n")
    file = write_files(tmp_path, {"my fix.patch": "\ufeff" + mail}) / "my fix.patch"
    shop.source('sdist = "hello==1.0"\n')
    with PackageServer() as index:
        index.add_sdist("hello", "1.0", RELEASE)
        added = shop.run("patches.add", file, env=index.env)
    assert added["patch"] == "hello/0001-mend-line-20.patch"
    assert "Origin: my fix.patch\nFrom " in Path(added["path"]).read_text()
    assert shop.result()["hello/core.py"] == edited(20)


def test_a_release_wheel_takes_python_changes_and_refuses_native_ones(shop):
    python = shop.hello.pull_request(1, {"hello/core.py": edited(8, 9, 20), "tests/a.py": "a\n"})
    native = shop.hello.pull_request(2, {"csrc/k.cu": "k\n"})
    shop.source('wheel = "hello==1.0"\n')
    with PackageServer() as index:
        index.add_wheel("hello", "1.0", {"hello/core.py": edited(8)})
        assert shop.run("patches.add", python, env=index.env)["files"] == ["hello/core.py"]
        assert "csrc/k.cu is native" in shop.run("patches.add", native, status=2)["error"]


@pytest.mark.parametrize(
    ("source", "message"), [("99", "no such pull request"), ("f" * 40, "no such commit")]
)
def test_a_change_that_does_not_exist_is_bad_input(shop, source, message):
    assert message in shop.run("patches.add", source, status=2)["error"]


def test_edit_changes_one_patch_of_a_series_and_keeps_its_header(shop):
    shop.track("0001-a.patch", LINES, edited(2))
    file = shop.track("0002-b.patch", edited(2), edited(2, 15), "Why: Fifteen.\n\n")
    shop.track("0003-c.patch", edited(2, 15), edited(2, 15, 28))
    shop.list("0001-a.patch", "0002-b.patch", "0003-c.patch")
    tree = Path(shop.run("patches.edit", file)["tree"])
    assert (tree / "hello/core.py").read_text() == edited(2, 15)
    write_files(tree, {"hello/core.py": edited(2, 16), "a.gen": "a\n", "__pycache__/a.pyc": ""})
    saved = shop.run("patches.edit", "0002", "--", sys.executable, "-c", "open('made', 'w')")
    assert [fate["state"] for fate in saved["patches"]] == ["applies", "applies"]
    assert file.read_text().startswith("Why: Fifteen.\n\ndiff --git")
    assert shop.result() == RELEASE | {
        "hello/core.py": edited(2, 16, 28),
        "a.gen": "a\n",
        "made": "",
    }


def test_edit_carries_a_patch_to_a_newer_source(shop):
    shop.track("0001-a.patch", LINES, edited(9, 25))
    shop.list("0001-a.patch")
    opened = shop.run("patches.edit", "a.patch", "--to=main")
    tree = Path(opened["tree"])
    assert opened["conflicts"] == ["hello/core.py.rej"]
    assert (tree / "hello/core.py").read_text() == edited(8, 25)
    assert "-line 9\n+edit 9\n" in (tree / "hello/core.py.rej").read_text()
    write_files(tree, {"hello/core.py": edited(8, 9, 25), "hello/core.py.rej": None})
    saved = Path(shop.run("patches.edit", "a.patch", "--save")["path"])
    assert saved.name == "0001-a@1.1.patch"
    tree = write_files(shop.root / "main", {"hello/core.py": edited(8)})
    patches.apply([patches.load(saved, "")], tree)
    assert (tree / "hello/core.py").read_text() == edited(8, 9, 25)
    assert [status["state"] for status in shop.run("patches.check")["patches"]] == ["applies"]


def test_edits_that_cannot_be_saved_are_not_lost(shop):
    tree = Path(shop.run("patches.edit", "Say more", "--new")["tree"])
    write_files(tree, {"hello/core.py": edited(3)})
    (tree / "way out").symlink_to("../elsewhere")
    assert "outside the tree" in shop.run("patches.edit", "say", "--save", status=2)["error"]
    (tree / "way out").unlink()
    theirs = shop.track("0001-say-more.patch", LINES, edited(4))
    assert "has changed since" in shop.run("patches.edit", "say", "--save", status=1)["error"]
    assert "+edit 4" in theirs.read_text() and (tree / "hello/core.py").read_text() == edited(3)
    shop.run("patches.edit", "say", "--discard")
    assert not tree.exists()


def test_check_tells_each_fate(shop):
    shop.track("merged.patch", LINES, edited(8))
    shop.track("fine.patch", LINES, edited(25))
    shop.track("stale.patch", edited(8), edited(8, 12))
    shop.list("merged.patch", "fine.patch", "stale.patch")
    assert {fate["state"] for fate in shop.run("patches.check")["patches"]} == {"applies"}
    shop.hello.commit({"hello/core.py": edited(8, 14)})
    done = sparkwheels("patches.check", "--profile=demo", "--to=main", cwd=shop.root)
    assert done.returncode == 1
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[1:]] == [
        "hello/merged.patch already upstream",
        "hello/fine.patch applies",
        "hello/stale.patch conflicts hello/core.py: hunk 1 (line 9) does not match",
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            "https://x.org/a/b/pull/7/files#diff-1",
            ChangeAddress("https://x.org/a/b", "refs/pull/7"),
        ),
        ("https://x.org/a/b/pull/7.diff", ChangeAddress("https://x.org/a/b", "refs/pull/7")),
        (
            "https://x.org/a/-/merge_requests/7",
            ChangeAddress("https://x.org/a", "refs/merge-requests/7"),
        ),
        (
            "https://x.org/a/pull/7/commits/ABCDEF1",
            ChangeAddress("https://x.org/a", commit="abcdef1"),
        ),
        ("https://x.org/a/b/tree/fix/it", ChangeAddress("https://x.org/a/b", branch="fix/it")),
        (
            "https://x.org/a/compare/v1.0...b",
            ChangeAddress("https://x.org/a", branch="b", start="v1.0"),
        ),
        ("v1.0..v1.1", ChangeAddress("", branch="v1.1", start="v1.0")),
        ("#7", ChangeAddress("", "refs/pull/7")),
        ("https://x.org/raw/fix.patch", None),
    ],
)
def test_addresses_as_people_paste_them(given, expected):
    assert locate(given) == expected


def test_a_missing_file_is_not_taken_for_a_commit():
    with pytest.raises(BadInput, match="is not a file"):
        locate("fix.patch")
