"""The flags of `models.serve`. The task and its help are made from this class."""

from dataclasses import dataclass
from typing import Annotated

SET_HELP = "KEY=VALUE, in place of one of the recipe's defaults. Can be repeated."
Words = tuple[str, ...]


@dataclass(frozen=True)
class ServeFlags:
    """Each field is a flag. One with no help text here shares it with other tasks."""

    hosts: Annotated[
        str, "Like a,b, or all in hosts.toml or .env, head first (default: this machine alone)."
    ] = ""
    set: Annotated[Words, SET_HELP] = ()
    mod: Annotated[Words, "A mod's folder, to apply after the recipe's own. Can be repeated."] = ()
    name: Annotated[str, "What to call the server (default: after the recipe or the model)."] = ""
    restart: Annotated[bool, "Start it again after a failure or a reboot."] = False
    check: Annotated[bool, "Whether to ask first if the release can serve the model."] = True
    timeout: Annotated[str, "Give up after this many seconds without progress."] = "1800"
    profile: Annotated[
        str, "The profile (default: the one that the recipe needs, or else the usual one)."
    ] = ""
    release: str = ""
    tag: str = ""
    engine: str = "auto"
    env: Words = ()
    volume: Words = ()
    interface: str = ""
    print: Annotated[bool, "Show each node's command, and run nothing."] = False
