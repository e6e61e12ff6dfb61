"""Run a model recipe's mods, as root in a new image layer.

The arguments are a JSON file of variables for the mods, and then each mod's folder.

Some mods go on after a patch has failed, and would give a server that lacks their fix. So this
script also wraps `patch` and `git apply` while a mod runs, and records how each call went.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

NOTES = Path("/etc/sparkwheels/mod-notes.txt")
PRIVATE_FILES = (".env", ".git")  # A mod may read them, but they do not stay in the image.
WATCH = "--watch"
WATCHER = """#!/bin/sh
case " $* " in {pattern}) exec {watch} "$@" ;; esac
exec {program} "$@"
"""
REVERSE_FLAG = r"--reverse|-[NfstE]*R.*"
TRIAL_FLAGS = ("--dry-run", "--check", "--stat", "--numstat", "--summary")

Attempt = dict[str, Any]


def install_watchers(folder: Path) -> Path:
    """Put stand-ins for `patch` and `git` into `folder`, and return the log that they write."""
    log = folder / "attempts"
    log.touch()
    for name, pattern in (("patch", "*"), ("git", '*" apply "*')):
        if program := shutil.which(name):
            command = shlex.join([sys.executable, "-IB", __file__, WATCH, str(log), program])
            script = WATCHER.format(pattern=pattern, watch=command, program=shlex.quote(program))
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
    return log


def watch(log: Path, argv: list[str]) -> int:
    """Run `patch` or `git apply`, and log whether the diff is now in place."""
    diff = b"".join(map(_read_diff, argv[1:]))
    stdin = None
    if not diff and not {"--version", "--help"} & set(argv):
        diff = stdin = sys.stdin.buffer.read()
    status = subprocess.run(argv, input=stdin).returncode
    is_trial = any(word in TRIAL_FLAGS for word in argv)
    is_reversed = any(re.fullmatch(REVERSE_FLAG, word) for word in argv)
    if is_trial and (is_reversed or not status):
        return status  # The mod only asked whether it can, or needs to, apply the diff.
    attempt = {
        "command": shlex.join([Path(argv[0]).name, *argv[1:]]),
        # `patch` succeeds with an empty diff, as after a failed download.
        "is_applied": stdin != b"" and (not status or _was_applied(argv, is_reversed, stdin)),
        "files": re.findall(r"(?m)^\+\+\+ (\S+)", diff.decode(errors="replace")),
        "changes": re.findall(r"(?m)^[-+](?![-+]{2} ).*\S", diff.decode(errors="replace")),
    }
    with log.open("a") as file:
        file.write(json.dumps(attempt) + "\n")
    return status


def _read_diff(word: str) -> bytes:
    """Return the diff that an argument names, or nothing if it names none."""
    path = re.sub(r"^(--input=|-i)", "", word)
    content = Path(path).read_bytes() if os.path.isfile(path) else b""
    return content if re.search(rb"(?m)^(@@ -\d|diff --git |\*{15})", content) else b""


def _was_applied(argv: list[str], is_reversed: bool, stdin: bytes | None) -> bool:
    """Say whether a diff failed only because it was already applied, by a dry run of undoing it."""
    if is_reversed:
        others = [word for word in argv if word not in ("-R", "--reverse")]
        undo = [re.sub(r"^(-[NfstE]*)R", r"\1", word) for word in others]  # As in -Rp1.
    else:
        undo = [*argv, "--reverse"]
    undo += ["--check"] if Path(argv[0]).name == "git" else ["--dry-run", "--force"]
    return subprocess.run(undo, input=stdin or b"", capture_output=True).returncode == 0


def failed_patches(attempts: list[Attempt]) -> list[str]:
    """Describe each patch that failed, unless the mod then applied another form of it."""

    def is_form_of(failed: Attempt, applied: Attempt) -> bool:
        names = [{Path(name).name for name in each["files"]} for each in (failed, applied)]
        changes = set(failed["changes"])
        shared = changes & set(applied["changes"])
        return bool(names[0] & names[1]) and 2 * len(shared) > len(changes)

    applied = [attempt for attempt in attempts if attempt["is_applied"]]
    return [
        f"`{attempt['command']}` did not apply to {', '.join(attempt['files']) or 'anything'}"
        for attempt in attempts
        if not attempt["is_applied"] and not any(is_form_of(attempt, other) for other in applied)
    ]


def apply(source: Path, workspace: Path, variables: dict[str, str]) -> list[str]:
    """Run one mod in a copy of its folder, and return what the user should know about it."""
    folder = workspace / "mods" / source.name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder, symlinks=True)
    script = folder / "run.sh"
    text = script.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    script.write_bytes(text)
    script.chmod(0o755)
    print(f"Running mod {source.name}", flush=True)
    env = {**os.environ, **variables}
    with tempfile.TemporaryDirectory() as watchers:
        log = install_watchers(Path(watchers))
        mod = subprocess.Popen(
            ["./run.sh"] if text.startswith(b"#!") else ["bash", "run.sh"],
            cwd=folder,
            env={**env, "PATH": f"{watchers}:{env['PATH']}"},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        if status := mod.wait():
            sys.exit(f"mod {source.name} failed with status {status}")
        if failed := failed_patches(list(map(json.loads, log.read_text().splitlines()))):
            sys.exit(f"mod {source.name} failed: {failed[0]}")
    for path in [path for name in PRIVATE_FILES for path in folder.rglob(name)]:
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
    note = "starts a program in the background, which will not run beside the server"
    return [f"mod {source.name} {note}"] if has_processes(mod.pid) else []


def has_processes(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def main(first: str, *rest: str) -> None:
    if first == WATCH:
        sys.exit(watch(Path(rest[0]), list(rest[1:])))
    workspace, variables = Path(os.environ["WORKSPACE_DIR"]), json.loads(Path(first).read_text())
    notes = [note for folder in rest for note in apply(Path(folder), workspace, variables)]
    NOTES.parent.mkdir(parents=True, exist_ok=True)
    NOTES.write_text("".join(f"{note}\n" for note in notes))


if __name__ == "__main__":
    main(*sys.argv[1:])
