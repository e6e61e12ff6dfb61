"""Patches that git and diff really made give exactly the tree that they were made from."""

import codecs
import difflib
import random
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from gitserver import Repository, read_files, write_files
from sparkwheels import patches
from sparkwheels.patches import patch as patch_module
from sparkwheels.patches.patch import from_bytes
from sparkwheels.util.errors import BadInput

LINES = "".join(f"line {number}\n" for number in range(1, 41))
NOISE = random.Random(0).randbytes(3000) + b"\0"
BEFORE = {
    "pkg/a.py": LINES,
    "dos.txt": "one\r\ntwo\r\n",
    "latin.txt": b"caf\xe9\n",
    "no end.txt": "one\ntwo",
    "old name.py": LINES.upper(),
    "gone/only.py": "-- gone\n",
    "blob.bin": NOISE,
    "becomes folder": "file\n",
    "run.sh": "true\n",
}
TEXT_CHANGES = {
    "pkg/a.py": LINES.replace("line 5\n", "five\n").replace("line 30\n", "\n++ thirty\n"),
    "dos.txt": "one\r\n2\r\n",
    "no end.txt": "one\ntwo\nthree",
    "new/é.py": "new\n",
    "gone/only.py": None,
}
GIT_CHANGES = {
    "latin.txt": b"caf\xe9s\n",
    "old name.py": None,
    "pkg/new name.py": LINES.upper() + "MORE\n",
    "blob.bin": NOISE[:1000] + b"changed" + NOISE[1000:],
    "new.bin": b"\0\1\2",
    "empty.py": "",
    "becomes folder": None,
    "becomes folder/inner": "inner\n",
}
SAVED = {
    "as made": lambda data: data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CRLF by an editor": lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
    "LF by an editor": lambda data: data.replace(b"\r\n", b"\n"),
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "no last newline": lambda data: data.rstrip(b"\n"),
    "more last newlines": lambda data: data + b"\n\n",
    "trimmed lines": lambda data: b"\n".join(x.rstrip(b" \t") for x in data.split(b"\n")),
    "all at once": lambda data: codecs.BOM_UTF8 + data.rstrip(b"\n").replace(b"\n", b"\r\n"),
}


def output(directory, *argv):
    return subprocess.run(argv, cwd=directory, capture_output=True).stdout


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Each format's patch, and the tree that it should give."""
    root = tmp_path_factory.mktemp("made")
    write_files(root / "a", BEFORE)
    write_files(write_files(root / "b", BEFORE), TEXT_CHANGES)
    repository = Repository(root / "git", "")
    base = repository.commit(BEFORE)
    repository.commit(TEXT_CHANGES, "First\n\nIts body has a list:\n - one\n--- and a rule")
    (repository.path / "run.sh").chmod(0o755)
    (repository.path / "link").symlink_to("pkg/a.py")
    repository.commit(GIT_CHANGES | {"pkg/a.py": TEXT_CHANGES["pkg/a.py"] + "again\n"})
    commands = {
        "mail": ("format-patch", "--stdout", base),
        "git diff": ("diff", "--binary", base),
        "no prefix": ("diff", "--binary", "--no-prefix", base),
    }
    found = {
        name: (output(repository.path, "git", *words), read_files(repository.path))
        for name, words in commands.items()
    }
    return found | {"plain": (output(root, "diff", "-ruN", "a", "b"), read_files(root / "b"))}


def states(fates):
    return [fate.state for fate in fates]


def change(path, old, new, name="p.patch"):
    sides = (text.splitlines(keepends=True) for text in (old, new))
    return from_bytes(
        "".join(difflib.unified_diff(*sides, f"a/{path}", f"b/{path}")).encode(), name
    )


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", ["mail", "git diff", "no prefix", "plain"])
def test_every_format_applies_however_it_was_saved(made, tmp_path, kind, saved):
    data, expected = made[kind]
    (tmp_path / "p.patch").write_bytes(SAVED[saved](data))
    series, tree = [patches.load(tmp_path / "p.patch", "p")], write_files(tmp_path / "t", BEFORE)
    assert states(patches.apply(series, tree)) == ["applies"]
    assert read_files(tree) == expected
    assert not (tree / "gone").exists()
    assert states(patches.apply(series, tree)) == ["already upstream"]
    assert read_files(tree) == expected


def test_damaged_or_oversized_binary_data_is_a_conflict(made, tmp_path):
    data = made["git diff"][0]
    assert b"\ndelta " in data
    tree = write_files(tmp_path, BEFORE)
    damaged = re.sub(rb"(\ndelta \d+\n.{8}).{4}", rb"\g<1>0000", data, count=1)
    oversized = data.replace(b"literal 3\n", b"literal 3000000000\n")
    for bad in (damaged, oversized):
        [status] = patches.check([from_bytes(bad, "p")], tree)
        assert "binary data is damaged, or larger than 256 MiB" in status.detail


def test_a_patch_that_powershell_saved_applies(made, tmp_path):
    data, expected = made["plain"]
    patches.apply([from_bytes(data.decode().encode("utf-16"), "p")], write_files(tmp_path, BEFORE))
    assert read_files(tmp_path) == expected


def test_the_header_is_read_and_is_no_part_of_the_digest(made):
    data = made["git diff"][0]
    header = b"why: It is\n slow.\nUpstream: https://example.org/1\nDrop when: merged\n\n"
    patch = from_bytes(header + data, "p")
    assert (patch.why, patch.drop_when) == ("It is slow.", "merged")
    assert patch.upstream == "https://example.org/1"
    assert patch.digest == from_bytes(SAVED["all at once"](data), "q").digest
    assert patch.digest != from_bytes(data.replace(b"+five", b"+5"), "p").digest
    assert from_bytes(made["mail"][0], "p").why == "First"


def test_a_hunk_may_move_but_gets_no_fuzz(tmp_path):
    patch = change("a.py", LINES, LINES.replace("line 5\n", "5\n").replace("line 30\n", "30\n"))
    write_files(tmp_path, {"a.py": "import os\n" + LINES})
    assert states(patches.check([patch], tmp_path)) == ["applies"]
    write_files(tmp_path, {"a.py": LINES.replace("line 33\n", "line 33 \n")})
    (fate,) = patches.check([patch], tmp_path)
    assert str(fate) == "p.patch: conflicts: a.py: hunk 2 (line 27) does not match"


def test_a_conflict_leaves_the_tree_alone_and_names_every_patch(tmp_path):
    before = read_files(write_files(tmp_path, {"a.py": "a\n", "b.py": "b\n"}))
    series = [
        change("a.py", "a\n", "A\n", "good"),
        change("b.py", "other\n", "B\n", "stale"),
        change("c.py", "c\n", "C\n", "orphan"),
    ]
    with pytest.raises(patches.Conflict, match=r"stale conflicts: b\.py.*\n.*orphan.*no such file"):
        patches.apply(series, tmp_path)
    assert read_files(tmp_path) == before


def test_a_full_disk_leaves_the_tree_alone(made, tmp_path, monkeypatch):
    before, write = read_files(write_files(tmp_path, BEFORE)), Path.write_bytes

    def write_or_fail(path, data):
        if path.name == "new name.py":
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_or_fail)
    with pytest.raises(OSError, match="No space"):
        patches.apply([from_bytes(made["git diff"][0], "p")], tmp_path)
    assert read_files(tmp_path) == before


def test_a_merged_patch_is_not_applied_again_where_its_context_repeats(tmp_path):
    block = "a\nb\nc\nd\ne\nf\n"
    old = f"{LINES}{block}{LINES}{block}end\n"
    new = old.replace("c\nd", "c\nguard\nd", 1)
    write_files(tmp_path, {"a.py": new})
    assert states(patches.apply([change("a.py", old, new)], tmp_path)) == ["already upstream"]
    assert (tmp_path / "a.py").read_text() == new


def test_stacked_patches_are_upstream_together(tmp_path):
    series = [change("a.py", "1\n", "2\n"), change("a.py", "2\n", "3\n")]
    for text, merged in (("1\n", 0), ("2\n", 1), ("3\n", 2)):
        fates = patches.apply(series, write_files(tmp_path, {"a.py": text}))
        assert states(fates) == ["already upstream"] * merged + ["applies"] * (2 - merged)
        assert (tmp_path / "a.py").read_text() == "3\n"


def test_a_patch_that_is_half_upstream_conflicts(tmp_path):
    half = LINES.replace("line 5\n", "5\n")
    patch = change("a.py", LINES, half.replace("line 30\n", "30\n"))
    assert states(patches.check([patch], write_files(tmp_path, {"a.py": half}))) == ["conflicts"]


def test_files_that_are_not_included_are_left_out(tmp_path):
    series = [change("k.cu", "1\n", "2\n"), change("a.py", "1\n", "2\n")]
    fates = patches.apply(series, write_files(tmp_path, {"a.py": "1\n"}), lambda p: p == "a.py")
    assert states(fates) == ["left out", "applies"]


def test_a_file_shared_with_a_cache_is_not_written_through(tmp_path):
    write_files(tmp_path, {"cache": "1\n"})
    (tmp_path / "a.py").hardlink_to(tmp_path / "cache")
    patches.apply([change("a.py", "1\n", "2\n")], tmp_path)
    assert read_files(tmp_path) == {"cache": b"1\n", "a.py": b"2\n"}


def creating(path, mode="100644", text="x"):
    head = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n"
    return f"{head}@@ -0,0 +1 @@\n+{text}\n\\ No newline at end of file\n"


OUTSIDE = {
    "climbs": creating("../outside/x"),
    "absolute": "--- /dev/null\n+++ OUTSIDE/x\n@@ -0,0 +1 @@\n+x\n",
    "quoted": '--- /dev/null\n+++ "b/\\056\\056/outside/x"\n@@ -0,0 +1 @@\n+x\n',
    "renames out": "diff --git a/a b/x\nrename from a\nrename to ../outside/x\n",
    "copies in": "diff --git a/s b/x\ncopy from ../outside/secret\ncopy to x\n",
    "git's own files": creating(".GIT/hooks/x"),
    "through the tree's link": creating("door/x"),
    "makes a link": creating("l", "120000", "../outside"),
    "through its own link": creating("l", "120000", ".") + creating("l/m", "120000", "../outside"),
    "link made last": creating("l/m", "120000", "../outside") + creating("l", "120000", "."),
}


@pytest.mark.parametrize("case", OUTSIDE)
def test_a_patch_cannot_reach_outside_the_tree(tmp_path, case):
    write_files(tmp_path, {"tree/a": "a\n", "outside/secret": "s\n"})
    (tmp_path / "tree/door").symlink_to("../outside")
    before, text = read_files(tmp_path), OUTSIDE[case].replace("OUTSIDE", f"{tmp_path}/outside")
    with pytest.raises((BadInput, patches.Conflict), match=r"outside the tree|symbolic link|clash"):
        patches.apply([from_bytes(text.encode(), "p")], tmp_path / "tree")
    assert read_files(tmp_path) == before


NAMES = "--- a/a\n+++ b/a\n"
BROKEN = {
    "": "no unified diff",
    "<html>Sign in</html>": "no unified diff",
    "@@ -1 +1 @@\n-a\n+b\n": "line 1: this hunk belongs to no file",
    NAMES + "@@ -1,9 +1,9 @@\n-a\n+b\n": "shorter than its @@ line",
    NAMES + "@@ -1 +1 @@\n-a\n+b\n+c\n": "line 6: the hunk is longer",
    NAMES + "@@ -7 +7 @@\n-a\n+b\n": "no context lines",
    "diff --git a/a b/a\nindex 1..2\nBinary files a/a and b/a differ\n": "content is missing",
    "diff --git a/s b/s\nindex 1..2 160000\n": "moves the submodule s",
    "diff --cc a\n" + NAMES + "@@@ -1 -1 +1 @@@\n": "a hunk should start here",
}


@pytest.mark.parametrize("text", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_patch_is_refused_with_its_file_and_cause(tmp_path, text):
    with pytest.raises(BadInput, match=rf"p\.patch: .*{BROKEN[text]}"):
        patches.load(write_files(tmp_path, {"p.patch": text}) / "p.patch", "p")


def test_a_patch_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(patch_module, "MAX_BYTES", 10)
    with pytest.raises(BadInput, match="larger than"):
        from_bytes(creating("a").encode(), "p")


AWKWARD = [
    "a\n",
    "a\n",
    "b\n",
    "\n",
    "-- x\n",
    "++ x\n",
    "@@\n",
    "\\\n",
    "c\r\n",
    "\f\n",
    "d\r",
    "e",
]
texts = st.lists(st.sampled_from(AWKWARD), max_size=25).map("".join)
trees = st.dictionaries(st.sampled_from(["f", "d/f", "a b"]), texts, min_size=1)


@given(trees, trees)
def test_any_change_that_git_can_describe_is_applied_exactly(before, after):
    assume(before != after)
    with tempfile.TemporaryDirectory() as scratch:
        old, new = write_files(Path(scratch, "a"), before), write_files(Path(scratch, "b"), after)
        words = ("diff", "--no-index", "--no-prefix", "--no-renames", "a", "b")
        data = output(scratch, "git", *words)
        for side in (b"a", b"b"):  # Outside a repository, git names one side twice.
            data = re.sub(rb"(?m)^(diff --git )%s/(.*) %s/" % (side, side), rb"\1a/\2 b/", data)
        assert states(patches.apply([from_bytes(data, "p")], old)) == ["applies"]
        assert read_files(old) == read_files(new)
