"""A source tree under git, in which the user makes or mends one patch."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.patches import series
from sparkwheels.patches.patch import Patch
from sparkwheels.sources import git, local
from sparkwheels.util.paths import passes_link
from sparkwheels.util.process import CommandFailed

BASE = "refs/base"  # The tree before this patch. Not HEAD, which moves if the user commits.
REJECT = ".rej"
LITTER = (
    *local.LITTER,
    *(f"*{suffix}" for suffix in (*local.LITTER_SUFFIXES, "~", ".orig", ".swp")),
    *(f"/{name}/" for name in local.TOP_LITTER),
)
_MARKER = re.compile(r"^\+(<{7}|>{7}) ", re.MULTILINE)
_SETTINGS = ("-c", "core.compression=0", "-c", "gc.auto=0", "-c", "core.fsync=none")


@dataclass(frozen=True)
class PatchWorktree:
    tree: Path

    def start(self) -> None:
        """Commit the tree as it stands, as the base that the patch applies to."""
        self._git("init", "--quiet", "--template=", "--initial-branch=patch")
        git.keep_verbatim(self.tree / ".git")
        (self.tree / ".git/info/exclude").write_text("\n".join(sorted(LITTER)) + "\n")
        self._track_all()
        self._git("commit", "--quiet", "--allow-empty", "--message=The source, before this patch")
        self._git("update-ref", BASE, "HEAD")

    def _track_all(self) -> None:
        # Calling every file big makes git write one pack instead of ten thousand loose objects.
        self._git("-c", "core.bigFileThreshold=1", "add", "--all", "--force")

    def apply(self, patch: Patch, include: Callable[[str], bool]) -> None:
        """Apply as much of a patch as fits, and leave the rest in .rej notes."""
        try:
            series.apply([patch], self.tree, include)
        except series.Conflict:
            for path, text in series.apply_what_fits(patch, self.tree, include).items():
                self._reject(path, text)
        self._track_all()

    def merge(self, sides: Sequence[Mapping[str, str]], pack: str) -> None:
        """Merge in the change between two sets of files, three-way."""
        self._git("index-pack", "--stdin", stdin=pack)
        before, after = map(self._tree_of, sides)
        root = self._git("commit-tree", "-m", "before", before).strip()
        ours, theirs = (
            self._git("commit-tree", "-p", root, "-m", "after", tree).strip()
            for tree in (f"{BASE}^{{tree}}", after)
        )
        self._git("update-ref", "HEAD", ours)
        self._git("update-ref", "refs/heads/change", theirs)
        # The merge base holds only the changed files, so git would misread directory renames.
        options = ("-c", "merge.directoryRenames=false", "-c", "merge.conflictStyle=diff3")
        try:
            self._git(*options, "merge", "--no-commit", "--no-ff", "change")
        except CommandFailed as error:
            unmerged = self._git("diff", "-z", "--name-only", "--diff-filter=U").split("\0")[:-1]
            if not unmerged:
                raise
            for path in unmerged:
                file = self.tree / path
                if not (file.is_file() and b"<<<<<<< " in file.read_bytes()):
                    told = [x for x in error.output.splitlines() if "CONFLICT" in x and path in x]
                    self._reject(path, "\n".join(told or ["Git could not merge this file."]) + "\n")
        self._git("add", "--update")
        self._git("merge", "--quit")

    def _reject(self, path: str, text: str) -> None:
        """Write a .rej note beside a file, with the change that could not be made to it."""
        beside = self.tree / (path + REJECT)
        blocked = any(folder.is_file() for folder in beside.parents)
        if blocked or beside.is_symlink() or passes_link(self.tree, path):
            beside = self.tree / (path.replace("/", "-") + f"-change{REJECT}")
        beside.parent.mkdir(parents=True, exist_ok=True)
        beside.unlink(missing_ok=True)
        beside.write_bytes(text.encode(errors="surrogateescape"))

    def unresolved(self) -> list[str]:
        """Return the files that have conflict markers, and the remaining .rej notes."""
        self._stage()
        changed = self._changes("-z", "--name-only", "--diff-filter=AM").split("\0")[:-1]
        marked = self._changes("-z", "--name-only", "-G^(<{7}|>{7}) ").split("\0")[:-1]
        return [
            path
            for path in changed
            if path.endswith(REJECT)
            or (path in marked and _MARKER.search(self._changes("--patch", "--", path)))
        ]

    def diff(self) -> str:
        self._stage()
        return self._changes("--patch", "--binary", "--find-renames")

    def write_base(self, destination: Path, paths: Collection[str]) -> None:
        """Write out the base's files that lie at, above or below any of these paths."""
        above = {str(folder) for path in paths for folder in Path(path).parents}
        below = tuple(f"{path}/" for path in paths)
        env = {"GIT_INDEX_FILE": f"{destination}.index"}
        self._git("read-tree", BASE, env=env)
        names = self._git("ls-files", "-z", env=env).split("\0")[:-1]
        wanted = "".join(f"{n}\0" for n in names if n in above or f"{n}/".startswith(below))
        destination.mkdir()
        self._git(
            "checkout-index", f"--prefix={destination}/", "-z", "--stdin", stdin=wanted, env=env
        )

    def _stage(self) -> None:
        # Not `add --all`: the project's .gitignore must not make a new file vanish.
        self._git("add", "--update")
        new = self._git("ls-files", "-z", "--others", "--exclude-from=.git/info/exclude")
        self._git("update-index", "-z", "--add", "--replace", "--stdin", stdin=new)

    def _changes(self, *options: str) -> str:
        return self._git("diff-index", "--cached", BASE, *options)

    def _tree_of(self, entries: Mapping[str, str]) -> str:
        env = {"GIT_INDEX_FILE": str(self.tree / ".git/side")}
        listing = "".join(f"{entry}\t{path}\0" for path, entry in entries.items())
        self._git("read-tree", "--empty", env=env)
        self._git("update-index", "-z", "--index-info", stdin=listing, env=env)
        return self._git("write-tree", env=env).strip()

    def _git(self, *words: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        return git.run(self.tree, *_SETTINGS, *words, stdin=stdin, env=env)
