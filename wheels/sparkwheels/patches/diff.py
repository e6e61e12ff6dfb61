"""Parse unified diffs: git's, with renames, modes and binary files, and plain ones."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from sparkwheels.sources.git import GITLINK
from sparkwheels.util.errors import BadInput
from sparkwheels.util.paths import escapes, parts_of

NO_FILE = "/dev/null"
USUAL_CONTEXT = 3
REMAKE = "Make the patch again with `git diff --binary` or `diff -u`."
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_MAIL = re.compile(r"From [0-9a-f]{40} ")
_EPOCH = re.compile(r"\t(1970-01-01|1969-12-31) ")  # How `diff -N` dates a file that is absent.
_BINARY_LEFT_OUT = re.compile(r"Binary files .* differ$")
_GIT_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index) (.+)"
)


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: tuple[str, ...]  # Each with its mark (" ", "-" or "+") and its line end.

    def side(self, mark: str) -> list[str]:
        """Return the lines before the change (mark "-") or after it (mark "+")."""
        return [line[1:] for line in self.lines if line[0] in (" ", mark)]

    def __str__(self) -> str:
        old, new = (len(self.side(mark)) for mark in "-+")
        body = "".join(line.removesuffix("\n") + "\n" for line in self.lines)
        return f"@@ -{self.old_start},{old} +{self.new_start},{new} @@\n{body}"

    def reversed(self) -> "Hunk":
        marks = {" ": " ", "-": "+", "+": "-"}
        lines = tuple(marks[line[0]] + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines)


@dataclass(frozen=True)
class BinaryDiff:
    old_id: str
    new_id: str
    forward: tuple[str, ...]  # "literal SIZE" or "delta SIZE", then lines of base 85.
    backward: tuple[str, ...]


@dataclass(frozen=True)
class FileDiff:
    old: str | None  # None where the file is created.
    new: str | None  # None where it is deleted.
    hunks: tuple[Hunk, ...] = ()
    binary: BinaryDiff | None = None
    old_mode: str = ""
    new_mode: str = ""
    copies: bool = False
    commit: int = 0  # The number of its commit, since one patch file may hold a series of mails.
    result_id: str = ""  # The start of git's hash of the patched file, if the patch gives it.

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for path in (self.old, self.new) if path))

    def reversed(self) -> Self:
        data = self.binary
        return replace(
            self,
            old=self.new,
            new=self.old,
            hunks=tuple(hunk.reversed() for hunk in self.hunks),
            binary=data and BinaryDiff(data.new_id, data.old_id, data.backward, data.forward),
            old_mode=self.new_mode,
            new_mode=self.old_mode,
        )


def paths_of(diffs: Sequence[FileDiff]) -> tuple[str, ...]:
    return tuple(sorted({path for diff in diffs for path in diff.paths}))


def reverse(diffs: Sequence[FileDiff]) -> tuple[FileDiff, ...]:
    """Return the diffs that undo these."""
    return tuple(diff.reversed() for diff in reversed(diffs))


class DiffParser:
    def __init__(self, lines: list[str], any_paths: bool) -> None:
        self.any_paths = any_paths  # Whether absolute paths and ".." are left to the caller.
        self.lines = lines
        self.at = 0

    def peek(self, ahead: int = 0) -> str:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else ""

    def take(self) -> str:
        self.at += 1
        return self.peek(-1)

    def error(self, what: str, hint: str = REMAKE) -> BadInput:
        return BadInput(f"line {min(self.at + 1, len(self.lines))}: {what}", hint)

    def parse(self) -> tuple[str, tuple[FileDiff, ...], tuple[str, ...]]:
        """Return the header before the first diff, the parsed diffs, and the text of each."""
        header: list[str] = []
        texts: list[str] = []
        diffs: list[FileDiff] = []
        commit = 0
        while self.at < len(self.lines):
            line, start = self.peek(), self.at
            if (by_git := line.startswith("diff --git ")) or self.at_file_names():
                diff = self.git_diff() if by_git else self.plain_diff()
                diffs.append(replace(diff, commit=commit))
                texts.append("\n".join(self.lines[start : self.at]) + "\n")
            elif _HUNK.match(line):
                raise self.error("this hunk belongs to no file")
            elif _BINARY_LEFT_OUT.match(line):
                raise self.error("the binary file's content is missing")
            else:
                commit += bool(diffs and _MAIL.match(line))
                if not diffs and not line.startswith("diff -"):
                    header.append(line)
                self.take()
        if not diffs:
            raise BadInput("it holds no unified diff", REMAKE)
        return "\n".join(header).strip("\n"), tuple(diffs), tuple(texts)

    def at_file_names(self) -> bool:
        return self.peek().startswith("--- ") and self.peek(1).startswith("+++ ")

    def plain_diff(self) -> FileDiff:
        old_line, new_line = self.peek(), self.peek(1)
        old, new = (_unquote(line[4:].partition("\t")[0].rstrip()) for line in (old_line, new_line))
        if NO_FILE in (old, new):
            path = re.sub(r"^[ab]/", "", old if new == NO_FILE else new)
        else:
            path = _without_prefix(old, new)
            if old != new and new.startswith(old):  # As in `diff -u setup.py setup.py.new`.
                path = old
        path = self.safe_path(path)
        self.at += 2
        hunks = self.hunks()
        created = old == NO_FILE or (_EPOCH.search(old_line) and not hunks[0].side("-"))
        deleted = new == NO_FILE or (_EPOCH.search(new_line) and not hunks[0].side("+"))
        return FileDiff(None if created else path, None if deleted else path, hunks)

    def git_diff(self) -> FileDiff:
        path = _git_path(self.take().removeprefix("diff --git ").rstrip())
        fields = {}
        while match := _GIT_FIELD.fullmatch(self.peek()):
            fields[match[1]] = match[2].rstrip()
            self.take()
        moved = (fields.get(f"rename {x}") or fields.get(f"copy {x}", "") for x in ("from", "to"))
        old, new = (self.safe_path(_unquote(name) or path) for name in moved)
        ids, _, same_mode = fields.get("index", "").partition(" ")
        diff = FileDiff(
            old=None if "new file mode" in fields else old,
            new=None if "deleted file mode" in fields else new,
            old_mode=fields.get("old mode") or fields.get("deleted file mode", ""),
            new_mode=fields.get("new mode") or fields.get("new file mode", ""),
            copies="copy from" in fields,
            result_id=ids.partition("..")[2],
        )
        if GITLINK in (diff.old_mode, diff.new_mode, same_mode):
            hint = "Replace that in the profile instead."
            raise self.error(f"it moves the submodule {new}", hint)
        if self.at_file_names():
            absent = [self.take()[4:].startswith(NO_FILE) for _ in range(2)]
            before, after = (None if absent[0] else diff.old), (None if absent[1] else diff.new)
            return replace(diff, old=before, new=after, hunks=self.hunks())
        if self.peek() == "GIT binary patch":
            self.take()
            old_id, _, new_id = ids.partition("..")
            return replace(diff, binary=BinaryDiff(old_id, new_id, self.block(), self.block()))
        if diff.old == diff.new and not diff.new_mode and not _BINARY_LEFT_OUT.match(self.peek()):
            raise self.error(f"the changes to {new} are missing")
        return diff

    def safe_path(self, path: str) -> str:
        parts = parts_of(path)
        if (escapes(path) and not self.any_paths) or ".git" in map(str.lower, parts):
            raise self.error(f"{path} is outside the tree", "Paths start at the project's top.")
        if not parts:
            raise self.error("the file's name cannot be read")
        root = "/" if path.startswith("/") else ""
        return root + "/".join(parts)

    def block(self) -> tuple[str, ...]:
        lines = []
        if self.peek().startswith(("literal ", "delta ")):
            while line := self.take().rstrip():
                lines.append(line)
        return tuple(lines)

    def hunks(self) -> tuple[Hunk, ...]:
        hunks = []
        while match := _HUNK.match(self.peek()):
            hunks.append(self.hunk(match))
            while self.at < len(self.lines) and not self.peek().strip():
                self.take()
        if not hunks:
            raise self.error("a hunk should start here")
        is_signature = self.peek().rstrip() in ("--", "---")
        is_hunk_line = self.peek().startswith(("+", "-", " "))
        if is_hunk_line and not is_signature and not self.at_file_names():
            raise self.error("the hunk is longer than its @@ line says")
        return tuple(hunks)

    def hunk(self, match: re.Match[str]) -> Hunk:
        old_start, old_left, new_start, new_left = (int(n or 1) for n in match.groups())
        lines: list[str] = []
        self.take()
        while old_left or new_left or self.peek().startswith("\\"):
            # Editors strip the space from blank context lines, and drop them at the file's end.
            line = self.peek() if self.peek().strip("\r") else f" {self.peek()}"
            if line[0] == "\\" and lines:
                lines[-1] = lines[-1].removesuffix("\n")
            else:
                old_left -= line[0] in " -"
                new_left -= line[0] in " +"
                cut_off = self.at >= len(self.lines) + USUAL_CONTEXT
                if line[0] not in " -+" or min(old_left, new_left) < 0 or cut_off:
                    raise self.error("the hunk is shorter than its @@ line says")
                lines.append(f"{line}\n")
            self.take()
        has_context = any(line[0] == " " for line in lines)
        if not lines or (not has_context and max(old_start, new_start) > 1):
            raise self.error("a hunk with no context lines cannot be placed safely")
        return Hunk(old_start, new_start, tuple(lines))


def _unquote(name: str) -> str:
    """Read a name that git has quoted as C would."""
    if not re.fullmatch(r'"(?:[^\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*"', name):
        return name
    escaped = name[1:-1].encode(errors="surrogateescape")
    raw = codecs.decode(escaped, "unicode_escape").encode("latin-1")
    return raw.decode(errors="surrogateescape")


def _without_prefix(old: str, new: str) -> str:
    """Drop the first directory if it differs between the two sides, as a/ and b/ do."""
    (old_top, _, old_rest), (new_top, _, new_rest) = (
        name.removeprefix("./").partition("/") for name in (old, new)
    )
    return new_rest if old_rest and new_rest and old_top != new_top else new


def _git_path(names: str) -> str:
    """Return the path in "a/NAME b/NAME", where NAME may hold spaces, or "" for a rename."""
    for space in (match.start() for match in re.finditer(" ", names)):
        old, new = _unquote(names[:space]), _unquote(names[space + 1 :])
        if old == new or ("/" in old and old.partition("/")[2] == new.partition("/")[2]):
            return _without_prefix(old, new)
    return ""
