"""Prune frees what killed runs left, and nothing that a running task uses."""

import signal
import subprocess
import sys
from types import SimpleNamespace

from sparkwheels.util import files
from sparkwheels.workflows.exports import reproduce
from sparkwheels.workflows.housekeeping.prune import prune

KILLED_RUN = """
import contextlib, os, pathlib, signal, sys
from sparkwheels.util import files
with contextlib.ExitStack() as stack:
    for folder in map(pathlib.Path, sys.argv[1:]):
        (stack.enter_context(files.scratch(folder, "test")) / "data").write_text("x")
        stack.enter_context(files.atomic(folder / "result")).write_text("x")
    os.kill(os.getpid(), signal.SIGKILL)
"""
FOLDERS = (
    *("work", "wheels", "vault/v1/partial", "cache", "cache/parts"),
    "cache/environments/host-x86_64",
)


def test_prune_tells_killed_runs_from_running_ones(home):
    argv = [sys.executable, "-c", KILLED_RUN, *(home.root / name for name in FOLDERS)]
    assert subprocess.run(argv).returncode == -signal.SIGKILL
    (resumable := home.vault / "v1/partial" / ("0" * 64)).write_text("half a download")
    with home.scratch("lock") as in_use, files.atomic(home.cache / "parts/new") as partial:
        partial.write_text("x")
        prune(home, keep=3, days=14, dry_run=False)
        assert in_use.exists() and partial.exists()
    prune(home, keep=3, days=14, dry_run=False)
    assert [*home.root.rglob("scratch-*"), *home.root.rglob("*.partial")] == []
    assert resumable.exists()


def test_prune_frees_a_rebuilds_home_but_not_what_it_shares(home):
    clean = reproduce._clean_home(home, SimpleNamespace(id="0123456789ab"))
    (home.vault / "source").write_bytes(bytes(1 << 20))
    clean.wheels.mkdir()
    (clean.wheels / "rebuilt.whl").write_bytes(bytes(100_000))
    sizes = prune(home, keep=3, days=14, dry_run=False).sizes
    assert 100_000 <= sizes[clean.root] < 1 << 20
    assert not clean.root.exists() and (home.vault / "source").exists()


def test_prune_does_not_count_a_file_that_stays_under_another_name(home):
    failed = home.work / "0123456789ab"
    for name in ("kept", "twice"):
        files.save(failed / name, bytes(100_000))
    files.link_or_copy(failed / "kept", home.vault / "source")
    files.link_or_copy(failed / "twice", failed / "again")
    assert prune(home, keep=3, days=14, dry_run=True).sizes[failed] // 100_000 == 1
