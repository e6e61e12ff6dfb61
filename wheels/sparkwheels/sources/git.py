"""Run git. The user's settings apply when it talks to a server, but never to our own files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from sparkwheels.sources.access import Access, origin
from sparkwheels.util import process
from sparkwheels.util.errors import Gone, Unreachable
from sparkwheels.util.process import CommandFailed

ANSWER_SECONDS = 15
STALL_SECONDS = 120
GITLINK = "160000"  # The mode of a submodule.
ALL_TAGS = "+refs/tags/*:refs/tags/*"
ALL_REFS = ("+refs/heads/*:refs/heads/*", ALL_TAGS)

# Set when we run from a git hook; they would point every command at the user's repository.
_NO_HOOK_VARIABLES: dict[str, str | None] = dict.fromkeys(
    [
        *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_NAMESPACE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES"),
    ]
)
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
}
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_LITERAL_PATHSPECS": "1",
    **{f"GIT_{who}_NAME": "sparkwheels" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "sparkwheels@localhost" for who in ("AUTHOR", "COMMITTER")},
}
_LOGIN_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$LOGIN_NAME" "$LOGIN_TOKEN"; }; f'
# This outranks every .gitattributes, so that files on disk hold exactly the committed bytes.
_VERBATIM = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"

Arg = str | Path


class NoSuchCommit(Unreachable):
    """The server has the repository, but not this commit."""


class OldServer(Unreachable):
    """The server cannot send a single commit, only whole branches."""


# Git tells these apart only by its messages, which become types here and nowhere else.
_REFUSALS: dict[type[Unreachable], str] = {
    NoSuchCommit: r"not our ref|couldn't find remote ref",
    OldServer: r"unadvertised object|does not support shallow",
    Gone: r"' not found|not appear to be a git",
}


def run(
    directory: Path,
    *args: Arg,
    stdin: str | IO[bytes] = "",
    env: Mapping[str, str] | None = None,
) -> str:
    """Run git on one of our repositories, ignoring all of the user's settings."""
    unset = {name: None for name in os.environ if name.startswith("GIT_")}
    return _run(directory, args, {**unset, **_NO_SETTINGS, **(env or {})}, stdin)


def run_as_user(directory: Path, *args: Arg) -> str:
    """Run git on one of the user's repositories, with their settings."""
    return _run(directory, args, _NO_HOOK_VARIABLES)


def run_remote(access: Access, url: str, directory: Path, *args: Arg, quick: bool = False) -> str:
    """Run a command that talks to `url`. A `quick` one moves little data, so it has a deadline."""
    access.require_network()
    env = {**_NO_HOOK_VARIABLES, **_NO_PROMPTS, "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    patience = ANSWER_SECONDS if quick else STALL_SECONDS
    settings = [
        *("http.lowSpeedLimit=1", f"http.lowSpeedTime={patience}"),
        *("gc.auto=0", "maintenance.auto=false", "fetch.unpackLimit=1", "safe.bareRepository=all"),
        *(f"core.hooksPath={os.devnull}", "fetch.recurseSubmodules=no"),
    ]
    if login := access.login(url):
        # The empty value turns off the user's own helpers, which would store the token.
        settings += [f"credential.{origin(url)}.helper={value}" for value in ("", _LOGIN_HELPER)]
        env |= {"LOGIN_NAME": login[0], "LOGIN_TOKEN": login[1]}
    options = [arg for setting in settings for arg in ("-c", setting)]
    try:
        return _run(directory, (*options, *args), env, timeout=ANSWER_SECONDS if quick else None)
    except CommandFailed as error:
        raise _typed_error(error.output) from None


def create(directory: Path) -> None:
    """Make an empty bare repository."""
    directory.mkdir(parents=True)
    run(directory, "init", "--quiet", "--bare", "--template=", "--initial-branch=main")
    keep_verbatim(directory)


def keep_verbatim(git_directory: Path) -> None:
    (git_directory / "info").mkdir(exist_ok=True)
    (git_directory / "info" / "attributes").write_text(_VERBATIM)


def _typed_error(output: str) -> Unreachable:
    lines = [
        line for line in output.splitlines() if line.strip() and not line.startswith("warning")
    ]
    if "could not read Username" in output or "Authentication failed" in output:
        return Gone(
            "the repository is gone, or it wants other credentials",
            "For a private repository, set up a git credential helper or write "
            "https://USER:TOKEN@host/... in the profile.",
        )
    cause = next((line for line in lines if not line.startswith("remote:")), "git failed")
    kind = next((kind for kind, text in _REFUSALS.items() if re.search(text, cause)), Unreachable)
    return kind(cause.removeprefix("fatal: ").removeprefix("error: ").strip())


def _run(
    directory: Path,
    args: tuple[Arg, ...],
    env: Mapping[str, str | None],
    stdin: str | IO[bytes] = "",
    timeout: float | None = None,
) -> str:
    argv: list[Arg] = ["git", "-C", directory, *args]
    return process.run(argv, env={**env, "LC_ALL": "C"}, stdin=stdin, timeout=timeout)
