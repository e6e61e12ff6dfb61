"""Read, from a vLLM tree's CMake files, the projects that it would fetch from GitHub."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sparkwheels.recipes.specs import GitSpec
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

FOLDER = "cmake/external_projects"
CUDA_SUBMODULES = {"vllm-flash-attn": ("csrc/cutlass",)}  # Its other submodules are for ROCm.
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|#.*')
_COMMAND = re.compile(r'\b(\w+)\s*\(((?:"(?:\\.|[^"\\])*"|[^()"]|\([^()]*\))*)\)')
_WORD = re.compile(r'"((?:\\.|[^"\\])*)"|(\S+)')
_ARCHIVE = re.compile(r"https://codeload\.github\.com/(.+)/tar\.gz/(.+)")


@dataclass(frozen=True)
class External:
    spec: GitSpec
    variable: str  # The CMake variable that points the build at a local copy.


def read(tree: Path) -> dict[str, External]:
    """Return the projects that the tree's build fetches, by their CMake names."""
    found: dict[str, External] = {}
    for path in (tree / "CMakeLists.txt", *sorted((tree / FOLDER).glob("*.cmake"))):
        text = _COMMENT.sub(lambda match: match[1] or "", files.read_text(path))
        for command, name, options in _fetches(text):
            where = f"{path.relative_to(tree)}: {name}"
            # FetchContent_Populate ignores FETCHCONTENT_SOURCE_DIR, so use vLLM's own variable.
            own = re.findall(r"DEFINED ENV\{(\w+_SRC_DIR)\}", text) if "populate" in command else []
            variable = own[0] if own else f"FETCHCONTENT_SOURCE_DIR_{name.upper()}"
            spec = _git_spec(where, options)
            if spec.only_submodules is None and name in CUDA_SUBMODULES:
                spec = replace(spec, only_submodules=CUDA_SUBMODULES[name])
            found[name] = External(spec, variable)
    return found


def _fetches(text: str) -> Iterator[tuple[str, str, dict[str, list[str]]]]:
    """Yield each FetchContent download. The last `set` wins, since ROCm's comes first."""
    variables: dict[str, str] = {}
    for match in _COMMAND.finditer(text):
        command = match[1].lower()
        words = [
            re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], name[0]), quoted or bare)
            for quoted, bare in _WORD.findall(match[2])
        ]
        if command == "set" and len(words) > 1:
            variables[words[0]] = words[1]
        elif command == "string" and words[:1] == ["REPLACE"] and len(words) == 5:
            variables[words[3]] = words[4].replace(words[1], words[2])
        elif command == "string" and words[:2] == ["REGEX", "REPLACE"] and len(words) == 6:
            variables[words[4]] = _regex_replace(words[2], words[3], words[5])
        elif command in ("fetchcontent_declare", "fetchcontent_populate"):
            options = _options(words[1:])
            if options.keys() & {"GIT_REPOSITORY", "URL"}:
                yield command, words[0], options


def _regex_replace(pattern: str, replacement: str, text: str) -> str:
    try:
        return re.sub(pattern.replace("\\\\", "\\"), replacement.replace("\\\\", "\\"), text)
    except re.error:
        return "${unknown}"


def _options(words: list[str]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {}
    values: list[str] = []
    for word in words:
        if re.fullmatch(r"URL|[A-Z]+(_[A-Z]+)+", word):
            values = options.setdefault(word, [])
        elif word:
            values.append(word)
    return options


def _git_spec(where: str, options: dict[str, list[str]]) -> GitSpec:
    url, ref = ("".join(options.get(key, [])[:1]) for key in ("GIT_REPOSITORY", "GIT_TAG"))
    only = tuple(options["GIT_SUBMODULES"]) if "GIT_SUBMODULES" in options else None
    if archive := _ARCHIVE.fullmatch("".join(options.get("URL", []))):
        url, ref, only = f"https://github.com/{archive[1]}.git", archive[2], ()
    if not url or not ref or "${" in url + ref:
        raise Failure(
            f"{where}: its repository and commit cannot be read",
            "Patch that file to give GIT_REPOSITORY and GIT_TAG plainly.",
        )
    return GitSpec(url, ref, only_submodules=only)
