"""The flags of `models.serve`. The task and its help are made from this class."""

from dataclasses import dataclass
from typing import Annotated

SET_HELP = "KEY=VALUE, in place of one of the recipe's defaults. Can be repeated."
EXPOSE_HELP = "Open the API to the network, behind a key: yours, or one that models.key shows."
NO_KEY_HELP = "With --expose: let anyone on the network use the API, without a key."
Words = tuple[str, ...]


@dataclass(frozen=True)
class ServeFlags:
    """Each field is a flag. One without a help text here uses the text that other tasks share."""

    hosts: Annotated[
        str, "Like a,b, or all in hosts.toml or .env, head first (default: this machine alone)."
    ] = ""
    set: Annotated[Words, SET_HELP] = ()
    mod: Annotated[Words, "A mod's folder, to apply after the recipe's own. Can be repeated."] = ()
    skip_mod: Annotated[Words, "Leave out this mod of the recipe. Can be repeated."] = ()
    trust: Annotated[bool, "Let a recipe from a URL run code in its container."] = False
    expose: Annotated[bool, EXPOSE_HELP] = False
    no_key: Annotated[bool, NO_KEY_HELP] = False
    name: Annotated[str, "What to call the server (default: after the recipe or the model)."] = ""
    restart: Annotated[bool, "Start it again after a failure or a reboot."] = False
    check: Annotated[bool, "Whether to check the model, and a new release's kernels, first."] = True
    probe: Annotated[bool, "Whether the model must answer a request to count as ready."] = True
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
