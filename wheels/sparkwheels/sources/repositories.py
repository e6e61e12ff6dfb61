"""Resolve a repository's refs to commits, and fetch those into the vault."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version

from sparkwheels.core.pins import GitPin, SubmodulePin
from sparkwheels.sources import git
from sparkwheels.sources.access import Access
from sparkwheels.sources.commits import Commits
from sparkwheels.util.errors import BadInput, Failure, Gone, Unreachable, about, raise_all, suggest
from sparkwheels.util.frozen import Frozen
from sparkwheels.util.process import CommandFailed

FULL_COMMIT = re.compile(r"[0-9a-f]{40}", re.IGNORECASE)
SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}", re.IGNORECASE)
MAX_REFS_LISTED = 12

Refs = dict[str, str]


class UpstreamState(Frozen):
    """How upstream compares with a pin.

    `lost`: upstream no longer serves it. `moved`: it does, but the ref points elsewhere.
    """

    state: Literal["current", "moved", "lost"]
    head: str | None = None  # Where the ref is now, if it still exists.
    detail: str = ""


@dataclass(frozen=True)
class Repositories:
    commits: Commits
    access: Access

    def pin(
        self,
        url: str,
        ref: str,
        replacements: Mapping[str, tuple[str, str]],
        only: Sequence[str] | None,
    ) -> GitPin:
        url = self.access.learn(url)
        commit = self._keep_ref(url, ref)
        present = self.commits.submodules(commit)
        only = None if only is None else [path.strip("/") for path in only]
        replacements = {path.strip("/"): source for path, source in replacements.items()}
        found = list(self._submodules(url, commit, "", replacements, only))
        raise_all([failure for failure in found if isinstance(failure, Failure)])
        submodules = tuple(pin for pin in found if isinstance(pin, SubmodulePin))
        known = {*present, *(submodule.path for submodule in submodules)}
        for path in replacements:
            if path not in known:
                raise BadInput(f"{url} at {ref} has no submodule {path}", suggest(path, known))
        return GitPin(url=url, ref=ref, commit=commit, submodules=submodules)

    def keep(self, url: str, commit: str, ref: str = "HEAD") -> None:
        """Fetch a commit into the vault, unless it is there already."""
        if self.commits.has(commit):
            return
        with about(f"{url} at {commit}"):
            refs = self.refs(url, ref)
            if not self._fetch(url, commit):
                raise Unreachable(
                    f"the repository no longer has this commit; {_describe_ref(refs, ref, commit)}",
                    "Move the pin with pins.update, or bring the commit from a machine that has "
                    "it with sources.export and sources.import.",
                )
        self.commits.note_version(commit, _tagged_version(refs, commit))

    def releases(self, url: str) -> dict[Version, str]:
        """Return the tag of each released version."""
        with about(url):
            tags = [name for name in self.refs(url) if name.startswith("refs/tags/")]
        return {
            Version(version): tag.removeprefix("refs/tags/")
            for tag in sorted(tags, key=len, reverse=True)  # A version's shortest tag wins.
            if (version := release_version(tag))
        }

    def state(self, pin: GitPin) -> UpstreamState:
        """Compare a pin with upstream. Raise Unreachable if there is no answer."""
        head = None
        try:
            with about(pin.url):
                refs = self.refs(pin.url, pin.ref)
                head = _look_up(refs, pin.ref)
                served = self._serves(pin.url, pin.commit, refs)
            for sub in pin.submodules if served else ():
                with about(f"submodule {sub.path}: {sub.url}"):
                    if not self._serves(sub.url, sub.commit, self.refs(sub.url)):
                        detail = f"submodule {sub.path}: {sub.url} no longer has {sub.commit}"
                        return UpstreamState(state="lost", head=head, detail=detail)
        except Gone as error:
            return UpstreamState(state="lost", head=head, detail=error.message)
        detail = _describe_ref(refs, pin.ref, pin.commit)
        if not served:
            return UpstreamState(state="lost", head=head, detail=f"the commit is gone; {detail}")
        if head == pin.commit or abbreviates(pin.ref, pin.commit):
            return UpstreamState(state="current", head=pin.commit)
        return UpstreamState(state="moved", head=head, detail=detail)

    def refs(self, url: str, ref: str = "") -> Refs:
        """List branches and tags, and other refs only if `ref` may be one: there are many."""
        everything = ref == "HEAD" or ref.startswith(("refs/", "pull/", "merge-requests/"))
        kinds = () if everything else ("--heads", "--tags")
        self.access.require_network()
        with self.commits.scratch() as here:
            text = git.run_remote(
                self.access, url, here, "ls-remote", *kinds, "--", url, quick=True
            )
        # After an annotated tag, git lists its commit as TAG^{}. That entry overwrites the tag's.
        return {line[41:].removesuffix("^{}"): line[:40] for line in text.splitlines()}

    @contextmanager
    def history(self, url: str, *refspecs: str, trees: bool = False) -> Iterator[Path]:
        """Yield a scratch clone. Without `trees`, files are fetched when first needed."""
        with self.commits.scratch() as repository:
            git.run(repository, "remote", "add", "--", "origin", url)
            wanted = refspecs or git.ALL_REFS
            options = ("--quiet", "--no-tags", *(() if trees else ("--filter=tree:0",)))
            git.run_remote(self.access, url, repository, "fetch", *options, "origin", *wanted)
            yield repository

    def _keep_ref(self, url: str, ref: str) -> str:
        if FULL_COMMIT.fullmatch(ref):
            self.keep(url, ref.lower())
            return ref.lower()
        with about(f"{url} at {ref}"):
            refs = self.refs(url, ref)
            commit = _look_up(refs, ref) or self.expand(url, ref)
            if commit is None:
                names = {re.sub(r"^refs/(heads|tags)/", "", name) for name in refs}
                hint = suggest(ref, names)
                if hint.startswith("Choose") and len(names) > MAX_REFS_LISTED:
                    hint = f"`git ls-remote {url}` lists them."
                raise BadInput("there is no such branch, tag or commit", hint)
            if not self.commits.has(commit) and not self._fetch(url, commit):
                raise Unreachable("it moved while it was being fetched", "Try again.")
        self.commits.note_version(commit, _tagged_version(refs, commit))
        return commit

    def expand(self, url: str, short: str) -> str | None:
        """Return the full commit for an abbreviated one."""
        if not SHORT_COMMIT.fullmatch(short):
            return None
        with self.history(url) as repository:
            listed = git.run(repository, "rev-list", "--all").split()
        matches = [commit for commit in listed if abbreviates(short, commit)]
        if len(matches) > 1:
            raise BadInput("several commits begin with those digits", "Give all 40 digits.")
        return matches[0] if matches else None

    def _submodules(
        self,
        url: str,
        commit: str,
        prefix: str,
        replacements: Mapping[str, tuple[str, str]],
        only: Sequence[str] | None = None,
    ) -> Iterator[SubmodulePin | Failure]:
        for name, (written, target) in self.commits.submodules(commit).items():
            path = prefix + name
            try:
                with about(f"submodule {path}"):
                    if path in replacements:
                        source = self.access.learn(replacements[path][0])
                        target = self._keep_ref(source, replacements[path][1])
                    elif written and (only is None or name in only):
                        source = self.access.learn(_submodule_url(url, written))
                        self.keep(source, target)
                    else:
                        continue
            except Failure as failure:
                yield failure
                continue
            yield SubmodulePin(path=path, url=source, commit=target)
            yield from self._submodules(source, target, f"{path}/", replacements)

    def _fetch(self, url: str, commit: str) -> bool:
        """Fetch a commit into the vault, and say whether upstream had it."""
        with self._fetched(url, commit) as repository:
            if repository and (repository / "shallow").exists():
                self.commits.add_repository(repository, commit)
            elif repository:  # An old server has sent the whole history, which is not kept.
                with self.commits.pack(commit, repository) as path, path.open("rb") as pack:
                    self.commits.add_pack(pack, commit)
        return repository is not None

    def _serves(self, url: str, commit: str, refs: Refs) -> bool:
        if commit in refs.values():
            return True
        with self._fetched(url, commit, "--filter=tree:0") as repository:
            return repository is not None

    @contextmanager
    def _fetched(self, url: str, commit: str, *options: str) -> Iterator[Path | None]:
        """Yield a scratch repository with the commit, or None if upstream does not have it."""
        with self.commits.scratch() as repository:
            words = ("fetch", "--quiet", "--no-tags", "--depth=1", *options, "--", url, commit)
            try:
                git.run_remote(self.access, url, repository, *words)
            except git.NoSuchCommit:
                yield None
            except git.OldServer:
                with self.history(url, trees=True) as whole:
                    yield whole if _has_commit(whole, commit) else None
            else:
                yield repository


def release_version(ref: str) -> str | None:
    """Return the version in a name such as v0.35.0 or releases/0.7.6.post1."""
    name = ref.rpartition("/")[2]
    try:
        return Version(name).public if re.match(r"[vV]?\d+\.\d", name) else None
    except InvalidVersion:
        return None


def _tagged_version(refs: Refs, commit: str) -> str | None:
    tags = (name for name in refs if refs[name] == commit and name.startswith("refs/tags/"))
    return max(filter(None, map(release_version, tags)), key=Version, default=None)


def _has_commit(repository: Path, commit: str) -> bool:
    try:
        return git.run(repository, "cat-file", "-t", commit).strip() == "commit"
    except CommandFailed:
        return False


def _look_up(refs: Refs, ref: str) -> str | None:
    names = (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}")  # In git's own order.
    return next((refs[name] for name in names if name in refs), None)


def abbreviates(ref: str, commit: str) -> bool:
    """Say whether a ref is this commit's hash, whole or shortened."""
    return len(ref) >= 7 and commit.startswith(ref.lower())


def _describe_ref(refs: Refs, ref: str, commit: str) -> str:
    if abbreviates(ref, commit):
        return "no branch or tag leads to it"
    head = _look_up(refs, ref)
    name = "the default branch" if ref == "HEAD" else ref
    return f"{name} is now at {head}" if head else f"{name} has been deleted"


def _is_local(url: str) -> bool:
    return url.startswith("file:") or not re.match(r"[^/]+:", url)


def _submodule_url(parent: str, written: str) -> str:
    if not written.startswith(("./", "../")):
        if _is_local(written) and not _is_local(parent):
            raise BadInput(
                f"its URL, {written}, is a path on this machine",
                "Replace the submodule in the profile.",
            )
        return written
    base, separator = parent.rstrip("/"), "/"
    while written.startswith(("./", "../")):
        step, _, written = written.partition("/")
        if step == "..":
            cut = max(base.rfind("/"), base.rfind(":"), 0)  # A colon, as in git@host:team/name.
            base, separator = base[:cut], base[cut : cut + 1]
    return f"{base}{separator}{written}"
