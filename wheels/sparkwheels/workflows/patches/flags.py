"""The flags of `patches.add` that say how a change becomes a patch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AddFlags:
    component: str = ""
    repository: str = ""
    name: str = ""
    why: str = ""
    drop_when: str = ""
    code_only: bool = False
    exclude: tuple[str, ...] = ()
    strip: str = ""
    directory: str = ""
    reverse: bool = False
