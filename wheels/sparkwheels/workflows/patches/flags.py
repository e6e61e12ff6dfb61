"""The flags of `patches.add` that say how a change becomes a patch."""

from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class AddFlags:
    component: str = ""
    repository: Annotated[str, "Where the change is found (default: the component's `git`)."] = ""
    name: Annotated[str, "Words for the file's name (default: the change's title)."] = ""
    why: Annotated[str, "For the header (default: the change's title)."] = ""
    drop_when: Annotated[str, "For the header: when the patch can go."] = ""
    code_only: Annotated[bool, "Leave out tests, docs, examples and benchmarks."] = False
    exclude: Annotated[tuple[str, ...], "A glob of files to leave out. Can be repeated."] = ()
    strip: Annotated[str, "Drop this many folders from a file's paths, besides a/ and b/."] = ""
    directory: Annotated[str, "The folder of the source that a patch file's paths start from."] = ""
    reverse: Annotated[bool, "Undo the change, in place of making it."] = False
