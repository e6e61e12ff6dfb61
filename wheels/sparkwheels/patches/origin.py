"""Read a change from where it was published: a pull request, a branch, commits or a file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from sparkwheels.patches.diff import reverse
from sparkwheels.patches.patch import Patch, from_bytes, load
from sparkwheels.sources import Vault, git, redact_url
from sparkwheels.sources.repositories import FULL_COMMIT, SHORT_COMMIT
from sparkwheels.util.errors import BadInput, about
from sparkwheels.util.process import CommandFailed

_PAGE = re.compile(
    r"(?P<repository>https?://.+?)(/-)?/"
    r"((?P<kind>pulls?|merge_requests)/(?P<number>\d+)(/files|/changes|/commits|/diffs)?"
    r"|(pull/\d+/)?commits?/(?P<commit>[0-9a-f]{7,40}))"
    r"(\.patch|\.diff)?/?([?#].*)?",
    re.IGNORECASE,
)
_BRANCH_PAGE = re.compile(
    r"(?P<repository>https?://[^/]+/.+?)(/-)?/(tree|compare)/(?P<revisions>[^?#]+?)/?([?#].*)?"
)
_REVISION = r"\w[\w./+@~^-]*?"
_REVISIONS = re.compile(rf"((?P<start>{_REVISION})\.\.\.?)?(?P<end>{_REVISION})")
_NUMBER = re.compile(r"#?(\d{1,6})")
ABSENT = "000000"  # The mode that git gives a file which one side lacks.
DEFAULT_BRANCH = "refs/default"  # Where we fetch the server's HEAD to.


class ChangeAddress(NamedTuple):
    """Where a change is in git. An empty repository means the component's own."""

    repository: str
    request: str = ""  # A pull request's refs, such as `refs/pull/7`.
    commit: str = ""
    branch: str = ""  # Or the end of a range.
    start: str = ""  # The start of a range.


@dataclass(frozen=True)
class Change:
    """A change to make a patch of, with what its header should say."""

    title: str
    link: str
    header: str  # Where it is from, and who wrote it.
    paths: tuple[str, ...]
    patch: Patch | None = None  # Set for a patch file. A repository's change has the next two.
    sides: tuple[Mapping[str, str], ...] = ()  # Before and after, "MODE BLOB" by path.
    pack: str = field(default="", repr=False)  # Those blobs.

    def reversed(self) -> Self:
        """Return the change that undoes this one."""
        if patch := self.patch:
            patch = replace(patch, diffs=reverse(patch.diffs), texts=patch.texts[::-1])
        return replace(self, title=f"Revert {self.title}", patch=patch, sides=self.sides[::-1])


def locate(given: str) -> ChangeAddress | None:
    """Parse what the user named. Return None for a patch file, whether local or a URL."""
    if page := _PAGE.fullmatch(given):
        if page["commit"]:
            return ChangeAddress(page["repository"], commit=page["commit"].lower())
        kind = "merge-requests" if page["kind"].lower() == "merge_requests" else "pull"
        return ChangeAddress(page["repository"], f"refs/{kind}/{page['number']}")
    is_patch_file = given.lower().endswith((".patch", ".diff"))
    page = None if is_patch_file else _BRANCH_PAGE.fullmatch(given)
    if page and (named := _REVISIONS.fullmatch(page["revisions"])):
        return ChangeAddress(page["repository"], branch=named["end"], start=named["start"] or "")
    local = Path(given).expanduser()
    if re.match(r"https?://", given, re.IGNORECASE) or (local.exists() and not local.is_dir()):
        return None
    if number := _NUMBER.fullmatch(given):
        return ChangeAddress("", f"refs/pull/{number[1]}")
    if FULL_COMMIT.fullmatch(given) or SHORT_COMMIT.fullmatch(given):
        return ChangeAddress("", commit=given.lower())
    if not is_patch_file and (named := _REVISIONS.fullmatch(given)):
        return ChangeAddress("", branch=named["end"], start=named["start"] or "")
    raise BadInput(
        f"{redact_url(given)!r} is not a file, a pull request, a branch or a commit",
        "Give a patch's path or URL, a pull request's URL or number, a commit, a branch or A..B.",
    )


def read_file(vault: Vault, given: str) -> Change:
    """Read a patch file. Its paths are left as written, for `placement.place` to correct."""
    if re.match(r"https?://", given, re.IGNORECASE):
        link = name = vault.access.learn(given)
        with about(link):
            patch = from_bytes(vault.web.get(link, "*/*").content, link, any_paths=True)
    else:
        link, name = "", Path(given).name
        patch = load(Path(given).expanduser(), name, any_paths=True)
    title = patch.why or Path(name).stem
    return Change(title, link, f"Origin: {name}\n{patch.header}".strip(), patch.paths, patch)


def read_commits(vault: Vault, address: ChangeAddress, wanted: Callable[[str], bool]) -> Change:
    """Fetch a pull request, a commit, a branch or a range, and return its net change."""
    url = vault.access.learn(address.repository)
    with about(f"{url}: {_describe(address)}"):
        refspecs = _refspecs(vault, url, address)
        try:
            with vault.repositories.history(url, *refspecs) as clone:
                return _read(vault, url, clone, address, wanted)
        except git.NoSuchCommit:
            raise BadInput("there is no such commit", "Is it in a fork? Give its URL.") from None


def _describe(address: ChangeAddress) -> str:
    if address.request:
        return f"pull request {address.request.rpartition('/')[2]}"
    if address.start:
        return f"{address.start}..{address.branch}"
    return address.branch or address.commit


def _refspecs(vault: Vault, url: str, address: ChangeAddress) -> list[str]:
    if address.request:
        return [f"{address.request}/*:refs/change/*", f"HEAD:{DEFAULT_BRANCH}"]
    if address.branch:
        commits = filter(FULL_COMMIT.fullmatch, (address.start, address.branch))
        return [*git.ALL_REFS, f"HEAD:{DEFAULT_BRANCH}", *commits]
    if FULL_COMMIT.fullmatch(address.commit):
        return [f"{address.commit}:refs/change/head"]
    if commit := vault.repositories.expand(url, address.commit):
        return [f"{commit}:refs/change/head"]
    raise BadInput("no branch or tag leads to such a commit", "Give all 40 digits.")


def _ends(clone: Path, address: ChangeAddress) -> tuple[str, str]:
    """Return the commit before the change, and its last commit."""
    refs = git.run(clone, "for-each-ref", "--format=%(refname)").split()
    if address.request and "refs/change/head" not in refs:
        raise BadInput("there is no such pull request", "Check its number and its repository.")
    head = _commit(clone, address.branch or "refs/change/head")
    try:
        if address.start:
            base = git.run(clone, "merge-base", _commit(clone, address.start), head).strip()
        else:
            base = f"{head}^" if address.commit else _fork_point(clone, head, refs)
        base = git.run(clone, "rev-parse", "--verify", base).strip()
    except CommandFailed:
        hint = f"Give a range of commits, such as v1.0..{address.branch or head}."
        raise BadInput("where it starts cannot be told", hint) from None
    if base == head:
        raise BadInput("the range holds no commit", "Write the older end first: OLD..NEW.")
    return base, head


def _commit(clone: Path, revision: str) -> str:
    name = re.sub(r"^HEAD\b", DEFAULT_BRANCH, revision)
    try:
        return git.run(clone, "rev-parse", "--verify", f"{name}^{{commit}}").strip()
    except CommandFailed:
        raise BadInput(
            f"{revision} is not a file here, nor a branch, tag or commit there",
            "If it is in a fork, add --repository.",
        ) from None


def _read(
    vault: Vault, url: str, clone: Path, address: ChangeAddress, wanted: Callable[[str], bool]
) -> Change:
    base, head = _ends(clone, address)
    # Counting lines makes git fetch both trees, and then every changed file in one go.
    compare = ("diff-tree", "-r", "--no-renames", base, head)
    git.run_remote(vault.access, url, clone, *compare, "--numstat")
    fields = git.run(clone, *compare, "-z").split("\0")[:-1]
    before: dict[str, str] = {}
    after: dict[str, str] = {}
    for info, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = info[1:].split()
        if not wanted(path):
            continue
        if git.GITLINK in (old_mode, new_mode):
            hint = f"Add --exclude {path}, and replace that submodule in the profile."
            raise BadInput(f"it moves the submodule {path}", hint)
        before |= {path: f"{old_mode} {old}"} if old_mode != ABSENT else {}
        after |= {path: f"{new_mode} {new}"} if new_mode != ABSENT else {}
    blobs = "".join(f"{entry.split()[1]}\n" for entry in (*before.values(), *after.values()))
    pack = git.run(clone, "pack-objects", "-q", "--stdout", stdin=blobs)

    def logged(field: str) -> list[str]:
        words = ("log", "--reverse", f"--format={field}", f"{base}..{head}")
        return [" ".join(line.split()) for line in git.run(clone, *words).splitlines()]

    if address.request:  # GitLab's page for refs/merge-requests/7 is -/merge_requests/7.
        page = address.request.removeprefix("refs/").replace("merge-", "-/merge_")
    else:
        page = f"compare/{base}...{head}" if address.branch else f"commit/{head}"
    link = f"{url.removesuffix('.git')}/{page}" if url.startswith("http") else ""
    authors = ", ".join(dict.fromkeys(logged("%an <%ae>")))
    header = f"Origin: {url} {base}..{head}\nAuthor: {authors}"
    title = logged("%s")[-1 if address.commit else 0]
    return Change(title, link, header, tuple(before | after), None, (before, after), pack)


def _fork_point(clone: Path, head: str, refs: list[str]) -> str:
    """Return the commit at which a branch leaves the one that it is to be merged into."""
    # For an open pull request, the server keeps a trial merge whose first parent is the target.
    branch = "refs/change/merge^" if "refs/change/merge" in refs else DEFAULT_BRANCH
    if (base := git.run(clone, "merge-base", branch, head).strip()) != head:
        return base
    # It has been merged: go back to the branch as it was just before.
    after = set(git.run(clone, "rev-list", "--ancestry-path", f"{head}..{branch}").split())
    line = git.run(clone, "rev-list", "--first-parent", branch).split()
    before = next(commit for commit in line if commit not in after)
    # A fast-forward leaves no trace of where the branch began. The caller reports "" as an error.
    return "" if before == head else git.run(clone, "merge-base", before, head).strip()
