"""A machine that is reached by SSH, or this one."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import Field

from sparkwheels.util import process
from sparkwheels.util.errors import BadInput

SSH_VARIABLE = "SPARKWHEELS_SSH"
# No prompts, since several hosts share the terminal; and a dead link is noticed within a minute.
SSH_OPTIONS = (
    "-T",
    "-oBatchMode=yes",
    "-oConnectTimeout=15",
    "-oServerAliveInterval=15",
    "-oServerAliveCountMax=3",
)
_HOST = re.compile(
    r"(?P<user>\w[\w.@-]*@)?(?:(?P<name>\w[\w.-]*)|\[(?P<ipv6>[0-9a-fA-F:]+(?:%\w+)?)\])"
    r"(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
Unstored = Annotated[tuple[str, ...], Field(exclude=True)]  # A server's record leaves these out.


@dataclass(frozen=True)
class Host:
    name: str  # As the user wrote it.
    destination: str
    port: int | None = None
    copy_names: Unstored = field(default=(), compare=False)  # COPY_HOSTS, of the whole cluster.
    route: Unstored = field(default=(), compare=False)  # SSH's options for another link to it.

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _HOST.fullmatch(text)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise BadInput(
                f"{text!r} is not a host",
                "Write [USER@]NAME[:PORT], with an IPv6 address in square brackets.",
            )
        destination = (match["user"] or "") + (match["name"] or match["ipv6"])
        return cls(text, destination, int(match["port"]) if match["port"] else None)

    @property
    def is_local(self) -> bool:
        return self.destination.lower() == "localhost" and self.port is None

    @property
    def address(self) -> str:
        """The name or address, without a user or a port."""
        return self.name if self.is_local else self.destination.rpartition("@")[2]

    def command(self, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` on this host."""
        if self.is_local:
            return list(argv)
        port = ["-p", str(self.port)] if self.port else []
        options = [*self.route, *SSH_OPTIONS, *port]  # Of two values, SSH takes the first.
        return [*ssh_command(), *options, "--", self.destination, process.quote(argv)]

    def __str__(self) -> str:
        return self.name


LOCALHOST = Host("localhost", "localhost")


def ssh_command() -> list[str]:
    try:
        return shlex.split(os.environ.get(SSH_VARIABLE, "")) or ["ssh"]
    except ValueError as error:
        raise BadInput(f"{SSH_VARIABLE}: {error}", "Write it like: ssh -F my-config") from error
